"""The policy of a run: its host-specific variables, and whether it is safe to reload."""

import functools
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wcmatch import glob

from callgate.calls import ToolCall
from callgate.config.state import get_state_directory
from callgate.errors import UserError
from callgate.launch.agents import AgentLauncher
from callgate.launch.host import host_paths
from callgate.launch.sandbox.spec import get_writable_directories
from callgate.launch.setup.imported_rules import ImportedRules
from callgate.policy import Context, Policy, evaluate_policy, load_policy
from callgate.policy.loading.sources import PRESETS, ForcedValue

RESTRICTING_VARIABLES = ("secret_paths", "doubtful_secret_paths", "protected")
OPENING_VARIABLES = ("sandbox_hosts", "sandbox_caches")
SHELL_TOOLS = {"Bash": "command", "exec_command": "cmd", "run_shell_command": "command", "bash": "command"}
WRITE_TOOLS = {"Write": "file_path", "write_file": "file_path", "write": "filePath"}
"""The shell and write tools of the four agents, each mapped to its command or path argument."""
WITHOUT_SNAPSHOTS = {"snapshots": ForcedValue(False)}

_load_policy = functools.partial(load_policy, test_presets=False)  # Those tests would double the load time.


class RunPolicy:
    def __init__(self, source: str | None, launcher: AgentLauncher) -> None:
        self._variables = _build_host_variables(launcher)
        self._sandboxed = False
        self._can_escalate = False
        self.initial, self.import_notice = self._load_with_imported_rules(source, ImportedRules(launcher))
        """The policy at startup, loaded with `sandboxed: false`. The sandbox spec is derived from it."""
        self.writable = _list_writable_directories(self.initial)
        self.files = _get_user_files(self.initial)
        self.reloadable = bool(self.files) and not self._is_agent_writable()
        self._snapshot_file: Path | None = None
        self._fallback_loaders: dict[str, Callable[[], Policy]] = {}

    def _load_with_imported_rules(self, source: str | None, imported: ImportedRules) -> tuple[Policy, str | None]:
        """Returns the policy and a notice. The `imported` rules apply only if the agent cannot write their files."""
        policy = _load_policy(source, cwd=Path.cwd(), variables=self._variables | imported.variables)
        if "imported_commands" not in policy.vars:
            return policy, None
        if imported.variables and (file := imported.find_writable_file(_list_writable_directories(policy))):
            policy = _load_policy(source, cwd=Path.cwd(), variables=self._variables)
            return policy, f"The allow rules in {file} are not applied, because the agent could write that file."
        self._variables |= imported.variables
        return policy, imported.format_notice()

    def get_path_variables(self) -> Mapping[str, Any]:
        """Returns the policy's variables, with those of preset:secrets as defaults if it has no `secret_paths`."""
        if "secret_paths" in self.initial.vars:
            return self.initial.vars
        return {**_load_policy("preset:secrets", cwd=Path.cwd()).vars, **self.initial.vars}

    def needs_sandbox(self) -> bool:
        """Returns False if the policy has no `sandboxed` variable, or already sets it to true."""
        return self.initial.vars.get("sandboxed") is False

    def mark_sandboxed(self, *, can_escalate: bool = False) -> None:
        self._sandboxed = True
        self._can_escalate = can_escalate

    def enable_snapshots(self, store_file: Path) -> None:
        self._variables["snapshots"] = True
        self._snapshot_file = store_file

    def disable_snapshots(self) -> None:
        """Sets `snapshots: false`, even in a policy that sets the variable itself."""
        self._variables |= WITHOUT_SNAPSHOTS

    def load_without_snapshots(self, policy: Policy) -> Policy:
        """Returns `policy`, a result of `load_for_run`, with `snapshots: false`."""
        return self._fallback_loaders[policy.hash]()

    def load_for_run(self, source: str | None, *, cwd: Path, own_files: Sequence[Path]) -> Policy:
        """Wraps `load_policy` at startup and on each reload."""
        variables = self._variables | {"sandboxed": self._sandboxed, "can_escalate": self._can_escalate}
        own_files = [*own_files, *filter(None, [self._snapshot_file])]
        load = functools.partial(_load_with_default_denial, source, cwd=cwd, own_files=own_files)
        policy = load(variables=variables)
        is_reload = bool(self._fallback_loaders)
        if is_reload and any(host_paths.is_within(file, self.writable) for file in _get_user_files(policy)):
            raise UserError("The policy now includes a file that the agent can write. Start a new run to use it.")
        if self._sandboxed and self._needs_stricter_sandbox(policy):
            variables = self._variables
            policy = load(variables=variables)
        load_fallback = functools.cache(lambda: load(variables=variables | WITHOUT_SNAPSHOTS))
        if "snapshots" in policy.vars and _get_user_files(policy):
            load_fallback()  # The files may have changed by the time that a snapshot fails.
        self._fallback_loaders[policy.hash] = load_fallback
        return policy

    def _needs_stricter_sandbox(self, policy: Policy) -> bool:
        """Returns whether `policy` is stricter than the sandbox, which cannot change while the agent runs."""
        still_writable = get_writable_directories(policy.vars)
        if not all(host_paths.is_within(each, still_writable) for each in get_writable_directories(self.initial.vars)):
            return True
        if any(set(self.initial.vars.get(name, ())) - set(policy.vars.get(name, ())) for name in OPENING_VARIABLES):
            return True
        return any(
            set(policy.vars.get(name, ())) - set(self.initial.vars.get(name, ())) for name in RESTRICTING_VARIABLES
        )

    def _is_agent_writable(self) -> bool:
        """Returns whether a policy file is in a writable directory, or the policy allows a call that overwrites one."""
        policy, files = self.initial, self.files
        if policy.mode == "watch" or any(host_paths.is_within(file, self.writable) for file in files):
            return True
        calls = [ToolCall(tool, {name: str(file)}) for tool, name in WRITE_TOOLS.items() for file in files]
        for file in files:
            calls += [ToolCall(tool, {name: f"tee {shlex.quote(str(file))}"}) for tool, name in SHELL_TOOLS.items()]
        return any(evaluate_policy(policy, call, Context()).verdict == "allow" for call in calls)


def _load_with_default_denial(
    source: str | None, *, cwd: Path, own_files: Sequence[Path], variables: Mapping[str, Any]
) -> Policy:
    """Calls `load_policy`, without the `imported_tools` in `variables` if they would lift `default: deny`."""
    policy = _load_policy(source, cwd=cwd, own_files=own_files, variables=variables)
    if policy.default == "deny" and "imported_tools" in variables:
        return _load_policy(source, cwd=cwd, own_files=own_files, variables={**variables, "imported_tools": []})
    return policy


def _list_writable_directories(policy: Policy) -> list[Path]:
    return [Path.cwd(), *get_writable_directories(policy.vars)]


def _get_user_files(policy: Policy) -> list[Path]:
    """Returns the files of `policy`, excluding the bundled presets."""
    return [file.absolute() for file in policy.files if not host_paths.is_within(file, [PRESETS])]


def _build_host_variables(launcher: AgentLauncher) -> dict[str, Any]:
    checkouts = host_paths.list_worktrees(launcher.environ)
    variables: dict[str, Any] = {
        "temp": host_paths.get_temporary_directories(private=[host_paths.get_home_directory(), get_state_directory()]),
        "worktrees": host_paths.select_other_worktrees(checkouts),
    }
    if host_paths.get_home_directory().is_absolute():
        variables["home"] = str(host_paths.get_home_directory())
    if directories := launcher.get_agent_directories(checkouts[0] if checkouts else Path.cwd()):
        variants = dict.fromkeys(
            str(each)
            for directory in directories
            for each in (directory.absolute(), host_paths.resolve_path(directory))
        )
        variables["agent_folders"] = [f"{glob.escape(directory)}/**" for directory in variants]
    return variables
