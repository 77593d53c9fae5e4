"""Forwards an approval to the agent, so that the agent does not prompt for the same call again.

Claude Code and Codex run this file as their PermissionRequest hook (`permission_hook.py DIRECTORY`), outside the
sandbox, so it imports only the standard library.
"""

import hashlib
import json
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

ALLOW = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
INTERACTIVE_TOOLS = ("AskUserQuestion", "ExitPlanMode")
"""These tools use the permission prompt as their user interface, so it is never skipped."""
IDENTIFYING_ARGUMENTS = ("command", "cmd", "input", "file_path", "notebook_path", "url")
"""The first of these arguments identifies a call: a hook gets no call id, and agents rename and add arguments."""
LEADING_CD = re.compile(r"^cd \S+ && ")  # Claude Code removes a `cd` to the current directory.


class ForwardedApprovals:
    """Single-use approvals, each stored as an empty file in a directory that the agent's tools cannot write."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def build_hook_command(self) -> str:
        return shlex.join([sys.executable, "-I", "-S", __file__, str(self._directory)])

    def build_hook_settings(self) -> list[object]:
        return [{"hooks": [{"type": "command", "command": self.build_hook_command()}]}]

    def add_approval(self, arguments: Mapping[str, object]) -> None:
        self._get_marker_file(arguments).touch()

    def consume_approval(self, arguments: Mapping[str, object]) -> bool:
        try:
            self._get_marker_file(arguments).unlink()
        except FileNotFoundError:
            return False
        return True

    def _get_marker_file(self, arguments: Mapping[str, object]) -> Path:
        subject = next((arguments[name] for name in IDENTIFYING_ARGUMENTS if name in arguments), arguments)
        if isinstance(subject, str):
            subject = LEADING_CD.sub("", subject)
        text = json.dumps(subject, sort_keys=True, default=str)
        return self._directory / f"yes-{hashlib.sha256(text.encode()).hexdigest()}"


def _handle_hook_request(directory: str) -> None:
    """Prints an allow decision if the call on stdin was approved. Otherwise the agent shows its normal prompt."""
    request = json.load(sys.stdin.buffer)
    if request["tool_name"] not in INTERACTIVE_TOOLS and ForwardedApprovals(Path(directory)).consume_approval(
        request["tool_input"]
    ):
        print(json.dumps(ALLOW))


if __name__ == "__main__":
    _handle_hook_request(sys.argv[1])
