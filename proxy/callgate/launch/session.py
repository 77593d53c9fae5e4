"""The lifecycle of a run: starts the command and its proxy, and prints a summary."""

import asyncio
import contextlib
import gc
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import uvloop

from callgate.config.load import find_secret_variables, get_config_path
from callgate.launch.agents import create_launcher
from callgate.launch.host import child, host_paths
from callgate.launch.host.workers import Worker
from callgate.launch.reporting import messages
from callgate.launch.setup import environment, inherited_upstreams, run_config, run_directories
from callgate.launch.setup.prepared_run import PreparedRun
from callgate.launch.terminal.pseudo_terminal import PseudoTerminal

if TYPE_CHECKING:
    from callgate.launch.run_proxy import RunProxy

TERMINATION_TIMEOUT_SECONDS = 2


def run_session(
    argv: Sequence[str],
    walker: Worker,
    *,
    config_file: Path | None,
    policy: str | None,
    upstream: str | None,
    sandbox: bool,
    snapshots: bool,
) -> int:
    """Runs the command and returns its exit status. Raises UserError if it cannot run safely."""
    child.disable_process_dumps()
    remove_project_from_import_path()
    config_file = get_config_path(config_file)
    config = run_config.load_run_config(config_file, policy, upstream)
    launcher = create_launcher(argv, environment.remove_secrets(os.environ, config, find_secret_variables(config_file)))
    config, notices = inherited_upstreams.inherit_base_urls(
        config, launcher.find_base_urls(), inherited_upstreams.get_explicit_upstreams(config_file, upstream)
    )
    with contextlib.ExitStack() as stack:
        run = PreparedRun(launcher, config_file, notices, stack)
        session = stack.enter_context(contextlib.closing(RunSession(run)))
        run.configure_command(config, walker, sandbox=sandbox, snapshots=snapshots)
        return session.run_until_exit()


def remove_project_from_import_path() -> None:
    """Removes the project's directories that `python -m` or PYTHONPATH added: imports continue while the agent runs."""
    added = map(host_paths.resolve_path, [".", *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    in_project = {path for path in added if path.is_relative_to(Path.cwd()) and not (path / "callgate").is_dir()}
    sys.path[:] = [entry for entry in sys.path if host_paths.resolve_path(entry) not in in_project]


class RunSession:
    def __init__(self, run: PreparedRun) -> None:
        self._run = run
        self._proxy: RunProxy | None = None
        self._log_file = run.directory / "callgate.log"
        self._log_stream = open(self._log_file, "x", encoding="utf-8", opener=_open_private)  # noqa: SIM115

    def close(self) -> None:
        """Closes the message log, and deletes the run's directory if its proxy never started."""
        self._log_stream.close()
        if not self._proxy:
            shutil.rmtree(self._run.directory)

    def run_until_exit(self) -> int:
        run = self._run
        try:
            status = uvloop.run(self._supervise_command())
        except child.SpawnError as error:
            messages.print_messages([str(error)])
            return error.exit_status
        finally:
            if not self._log_file.is_file() or not self._log_file.stat().st_size:
                self._log_file.unlink(missing_ok=True)
        assert self._proxy
        summary = self._proxy.summary
        messages.print_messages(
            summary.format_lines(run.id, run.directory / run_directories.AUDIT_FILE, self._log_file)
        )
        messages.print_messages(run.snapshots.format_summary())
        messages.print_messages(summary.format_bypass_warning(run.launcher.name), is_warning=True)
        messages.print_messages(run.redirect_guard.format_warnings(), is_warning=True)
        return status

    async def _supervise_command(self) -> int:
        run, launcher = self._run, self._run.launcher
        async with contextlib.AsyncExitStack() as stack:
            proxy = None if launcher.STARTS_BEFORE_PROXY else await self._start_proxy(stack)
            messages.print_console_link(run.listeners)
            messages.print_messages(run.notices)
            terminal = PseudoTerminal() if run.is_interactive else None
            suspend = terminal.suspend_from_thread if terminal else child.suspend_self
            with terminal.relay_io() if terminal else contextlib.nullcontext():
                pid = child.spawn_command(launcher.command, launcher.environ, terminal.name if terminal else None)
                exit_status = asyncio.create_task(asyncio.to_thread(child.wait_for_exit, pid, suspend))
                try:
                    proxy = proxy or await self._start_proxy(stack)
                    async with proxy.present_approval_requests(terminal):
                        status = await asyncio.shield(exit_status)
                finally:
                    await _stop_command(pid, exit_status, terminal)
            if terminal and terminal.modes.has_erased_screen:
                messages.print_messages(run.notices)
            return status

    async def _start_proxy(self, stack: contextlib.AsyncExitStack) -> RunProxy:
        # The thread keeps the terminal responsive: an agent queries it at startup, with a short timeout.
        self._proxy = await asyncio.to_thread(_build_proxy, self._run, self._log_stream)
        await stack.enter_async_context(self._proxy.serve_requests())
        gc.freeze()  # The command disabled the collector for start-up.
        gc.enable()
        return self._proxy


def _build_proxy(run: PreparedRun, log_stream: TextIO) -> RunProxy:
    from callgate.launch.run_proxy import RunProxy

    return RunProxy(run, log_stream)


async def _stop_command(pid: int, exit_status: asyncio.Task[int], terminal: PseudoTerminal | None) -> None:
    """Terminates `pid` unless `exit_status` is done, which it is unless the proxy failed to start."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        if not exit_status.done():
            if terminal and signal_number == signal.SIGKILL:  # `pid` is the session leader, which cannot forward it.
                terminal.kill_foreground_job()
            with contextlib.suppress(OSError):
                os.kill(pid, signal_number)
            await asyncio.wait([exit_status], timeout=TERMINATION_TIMEOUT_SECONDS)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
