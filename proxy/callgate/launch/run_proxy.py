"""The proxy of a run. It imports the server, which an agent does not wait for."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from typing import Any, TextIO

from callgate.calls import ToolCall
from callgate.launch.agents.permission_hook import ForwardedApprovals
from callgate.launch.reporting import messages
from callgate.launch.reporting.summary import APPROVED, RunSummary, get_outcome_label
from callgate.launch.setup import secret_files, secret_values
from callgate.launch.setup.prepared_run import PreparedRun
from callgate.launch.terminal.pseudo_terminal import PseudoTerminal
from callgate.policy.matching.filesystem import resolve_real_paths
from callgate.service import logs
from callgate.service.assembly import Service

DRAIN_SECONDS = 1  # The command has exited, so only the last bytes of open responses remain.


class RunProxy:
    """The constructor builds the gate and reads the secret values, so no request can precede either."""

    def __init__(self, run: PreparedRun, log_stream: TextIO) -> None:
        logs.configure_logging(log_stream)
        self._run = run
        self._service = service = Service(
            run.config,
            run.config_file,
            session=run.id,
            load=run.policy.load_for_run,
            real_paths=resolve_real_paths,
            prepare_policy=run.snapshots.prepare_policy,
            listeners=run.listeners,
        )
        self.summary = RunSummary()
        service.audit.subscribe_records(self.summary.add_record)
        service.audit.subscribe_calls(self._forward_approval)
        service.audit.subscribe_records(lambda _: run.redirect_guard.delete_redirects())
        service.redactor.add_values(secret_values.find_in_environment(os.environ))
        sources = secret_files.find_secret_sources(run.project_files, run.secret_paths)
        del run.project_files  # Frees the listings.
        self._secret_watcher = secret_files.SecretFileWatcher(sources, service.redactor.add_values)

    @contextlib.asynccontextmanager
    async def serve_requests(self) -> AsyncIterator[None]:
        async with self._service.serve_requests(), self._run.snapshots.record_run():
            if self._run.launcher.endpoints:
                self._service.audit.record_system_event("sandbox_opened", hosts=self._run.launcher.endpoints)
            watcher_task = asyncio.create_task(self._secret_watcher.watch_files())
            try:
                yield
            finally:
                watcher_task.cancel()
                asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._service.skip_drain)

    @contextlib.asynccontextmanager
    async def present_approval_requests(self, terminal: PseudoTerminal | None) -> AsyncIterator[None]:
        """Prompts on `terminal` during the block or, without one, prints a notice for each approval request."""
        approvals = self._service.approvals
        if not (terminal and approvals):
            if approvals:
                messages.notify_of_approval_requests(approvals)
            yield
            return
        from callgate.launch.terminal.prompt import TerminalPrompt

        task = asyncio.create_task(TerminalPrompt(terminal, approvals, self._run.unsandboxed_notice).run_prompt_loop())
        try:
            with self._run.snapshots.show_progress_on(terminal):
                yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def _forward_approval(self, record: Mapping[str, Any], call: ToolCall) -> None:
        approvals = ForwardedApprovals(self._run.scratch_directory)
        with contextlib.suppress(OSError):  # On failure, the agent shows its own prompt.
            # Discards an earlier unconsumed approval with the same arguments.
            approvals.consume_approval(call.arguments)
            if get_outcome_label(record) == APPROVED:
                approvals.add_approval(call.arguments)
