"""Recognizes the calls that need no snapshot, and those after which a snapshot is insufficient."""

from pathlib import Path

from callgate.calls import ToolCall
from callgate.launch.host.host_paths import resolve_user_path
from callgate.launch.snapshots.workspace import Workspace
from callgate.policy import Context, Policy
from callgate.policy.checks.base import Value
from callgate.policy.checks.shell.analysis import evaluation_cache
from callgate.policy.checks.shell.checks.command_checks import build_starts_check
from callgate.policy.checks.shell.programs.access import AccessType
from callgate.policy.evaluation.context import Evaluation
from callgate.policy.evaluation.truth import YES
from callgate.text import escape_unprintable

COMMAND_ARGUMENTS = ("command", "cmd", "commands")


def find_entered_worktree(call: ToolCall, workspace: Workspace) -> Path | None:
    """Returns the directory outside `workspace` to which `call` moves Claude Code's later commands, if any."""
    if call.name != "EnterWorktree":
        return None
    # Without `path`, the tool creates a worktree under the main checkout.
    main_checkout = workspace.external_git_directory.parent if workspace.external_git_directory else workspace.root
    name = escape_unprintable(str(call.arguments.get("path") or main_checkout))
    directory = resolve_user_path(name)
    return None if directory.is_relative_to(workspace.root) else directory


def may_change_files(call: ToolCall, policy: Policy) -> bool:
    """Returns True unless the variables of `policy` list `call` as a read, a search or a read-only command."""
    read_tools = (*policy.vars.get("read_tools", ()), *policy.vars.get("search_tools", ()))
    if call.name in read_tools or call.name.startswith("hosted:"):
        return False
    commands = [call.arguments[name] for name in COMMAND_ARGUMENTS if name in call.arguments]
    if call.name not in policy.vars.get("shell_tools", ()) or len(commands) != 1 or not isinstance(commands[0], str):
        return True
    value = Value(commands[0], commands[0])
    evaluation = Evaluation(call, Context())
    if build_starts_check(policy.vars.get("read_commands", ()))(value, evaluation) is not YES:
        return True
    files = evaluation_cache.get_effects(value, evaluation).files
    return any(file.access.access_type in (AccessType.WRITE, AccessType.REMOVE) for file in files)
