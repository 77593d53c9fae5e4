"""Calls the shell checks on one command, without a policy."""

from callgate.calls import ToolCall
from callgate.policy.checks.base import Value
from callgate.policy.checks.shell.checks import command_checks
from callgate.policy.evaluation.context import Context, Evaluation


def evaluate_check(check, command):
    """Returns the result of `check` for `command`, which is shell text or an argv."""
    is_argv = isinstance(command, list)
    value = Value(" ".join(map(str, command)), command, command) if is_argv else Value(command, command)
    return check(value, Evaluation(ToolCall("bash", {"command": command}), Context()))


def build_runs_check(entries):
    check = command_checks.build_runs_check(entries)
    return lambda command: evaluate_check(check, command)
