"""Everything that must be decided before the command starts: its policy, sandbox, snapshots and ports."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from callgate.config.model import Config
from callgate.config.state import get_state_directory
from callgate.launch.agents import AgentLauncher, ProxyEndpoint
from callgate.launch.host import child, host_paths
from callgate.launch.host.workers import Worker
from callgate.launch.sandbox.project_files import ProjectFiles
from callgate.launch.sandbox.repositories import RedirectGuard
from callgate.launch.sandbox.spec import SandboxSpec, build_sandbox_spec
from callgate.launch.setup import run_config, run_directories
from callgate.launch.setup.endpoint_grants import select_endpoints
from callgate.launch.setup.run_policy import RunPolicy
from callgate.launch.setup.run_snapshots import RunSnapshots
from callgate.launch.terminal.pseudo_terminal import is_interactive
from callgate.service.listeners import Listeners


class PreparedRun:
    """One run. `stack` deletes the scratch directory when the run ends."""

    def __init__(self, launcher: AgentLauncher, config_file: Path | None, notices: list[str], stack: ExitStack) -> None:
        self.launcher = launcher
        self.config_file = config_file
        self.notices = notices
        self.is_interactive = is_interactive()
        self.id = run_directories.generate_session_id()
        self.directory = run_directories.create_run_directory(self.id)
        scratch = tempfile.TemporaryDirectory(dir=self.directory, ignore_cleanup_errors=True)
        self.scratch_directory = Path(stack.enter_context(scratch))
        self.secret_paths: Sequence[Path] = ()
        self.unsandboxed_notice = ""
        self.redirect_guard = RedirectGuard(())

    def configure_command(self, config: Config, walker: Worker, *, sandbox: bool, snapshots: bool) -> None:
        """Configures the sandbox, binds the proxy's ports, and routes the command to them."""
        self.launcher.start_queries(self.scratch_directory, sandbox=sandbox)
        self.policy = RunPolicy(config.policy, self.launcher)
        if not config.approvals:
            self.notices.append(run_config.NO_APPROVER_NOTICE)
        if self.policy.initial.mode == "watch":
            self.notices.append("The policy is in watch mode: denied calls are recorded but still released.")
        self.notices += filter(None, [self.policy.import_notice])
        upstreams = config.upstreams | self.launcher.get_extra_upstreams(config.upstreams)
        config = config.model_copy(update={"upstreams": upstreams})
        if self.directory.is_relative_to(Path.cwd()):
            self.notices.append("No directory outside the project is writable, so the audit log is inside it.")
        grants_directory = self._select_grants_directory()
        self.config, key = run_config.add_run_key(self._adapt_config(config, grants_directory))
        self.project_files = ProjectFiles(self.policy.get_path_variables(), self.launcher.environ, walker)
        spec = build_sandbox_spec(self.project_files, self._get_callgate_paths())
        self.secret_paths = [*spec.secret_files, *spec.unreadable]
        if sandbox and self.policy.needs_sandbox():
            self._enable_sandbox(spec, grants_directory)
        self.snapshots = RunSnapshots(self.policy, self.id, self.launcher, is_enabled=snapshots)
        self.notices += self.snapshots.notices
        child.block_signals()
        self.listeners = Listeners(self.config)
        self.notices += self.launcher.route_through_proxy(
            ProxyEndpoint(self.listeners.proxy.url, self.config.upstreams, key, self.scratch_directory)
        )

    def _select_grants_directory(self) -> Path:
        directory, state = run_directories.get_project_directory(), get_state_directory()
        if host_paths.is_within(self.directory, [state]) and not host_paths.is_within(directory, self.policy.writable):
            return directory
        self.notices.append(f"{state} is unusable or agent-writable, so grants last for this run only.")
        return self.directory

    def _adapt_config(self, config: Config, grants_directory: Path) -> Config:
        config = run_config.add_audit_file(config, self.directory / run_directories.AUDIT_FILE)
        config = run_config.set_grants_file(config, grants_directory / run_directories.GRANTS_FILE)
        # SIGHUP is forwarded to the command, so `signal` disables reloading.
        config = config.model_copy(update={"reload": "watch" if self.policy.reloadable else "signal"})
        return run_config.disable_approval_timeout(config) if self.is_interactive else config

    def _get_callgate_paths(self) -> list[Path]:
        approvals, audit = self.config.approvals, self.config.audit
        configured_paths = [self.config_file, approvals and approvals.remember_in, audit.signing_key, *audit.to]
        paths = [*configured_paths, *self.policy.files, self.directory, get_state_directory()]
        return [path for path in paths if isinstance(path, Path) and not host_paths.is_within(path, [Path("/dev")])]

    def _enable_sandbox(self, spec: SandboxSpec, grants_directory: Path) -> None:
        if reason := self.launcher.enable_sandbox(spec, self.scratch_directory):
            self.unsandboxed_notice = f"Not sandboxed, so more commands need approval. {reason}"
            self.notices.append(self.unsandboxed_notice)
        else:
            self.policy.mark_sandboxed(can_escalate=self.launcher.can_escalate())
            self.launcher.endpoints = select_endpoints(
                self.launcher, self.policy.initial.vars, grants_directory, can_prompt=self.is_interactive
            )
            self.notices.append(self.launcher.format_sandbox_notice())
        self.redirect_guard = RedirectGuard(spec.git_directories)
