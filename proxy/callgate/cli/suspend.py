"""`callgate suspend`: the kill switch."""

import json
from typing import Annotated, Any

import typer

from callgate.cli.admin_client import AdminClient, exit_with_error
from callgate.cli.approvals import DEFAULT_URL, Json, Name, Url
from callgate.config.os_user import get_login_name
from callgate.text import escape_unprintable

Reason = Annotated[str, typer.Option(help="Goes in the audit log. The suspended caller does not see it.")]


def run_command(
    agent: Annotated[str | None, typer.Option(help="An entry of the config's `agents`.")] = None,
    user: Annotated[str | None, typer.Option(help="A user, or the actor that acts for users.")] = None,
    session: Annotated[str | None, typer.Option(help="A session id.")] = None,
    tool: Annotated[str | None, typer.Option(help="A tool name or glob.")] = None,
    is_all: Annotated[bool, typer.Option("--all", help="Suspend every caller.")] = False,
    is_listing: Annotated[bool, typer.Option("--list", help="List the active suspensions instead.")] = False,
    reason: Reason = "",
    name: Name = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Block an agent, user, session or tool on every replica. With several options, a call must match them all."""
    scope = {"agent": agent, "user": user, "session": session, "tool": tool}
    if [any(value is not None for value in scope.values()), is_all, is_listing].count(True) != 1:
        exit_with_error("Expected either --all, or --list, or any of --agent, --user, --session and --tool.")
    admin = AdminClient(url)
    if is_listing:
        suspensions = admin.get_json("suspensions")["suspensions"]
        text = "\n".join(map(_format_suspension, suspensions)) or "Nothing is suspended."
        print(json.dumps(suspensions) if as_json else text)
        return
    body = scope | {"all": is_all, "reason": reason, "actor": name or get_login_name()}
    suspension = admin.post_json("suspensions", body)
    text = f"{_format_suspension(suspension)}\nTo end it: callgate resume {suspension['id']}"
    print(json.dumps(suspension) if as_json else text)
    if suspension["warning"]:
        exit_with_error(suspension["warning"], status=1)


def _format_suspension(suspension: dict[str, Any]) -> str:
    scope = ", ".join(f"{key} {suspension[key]}" for key in ("agent", "user", "session", "tool") if suspension[key])
    actor = suspension["actor"] + ("" if suspension["verified"] else " (unverified)")
    line = f"{suspension['id']}  {scope or 'all callers'}  suspended by {actor}  {suspension['reason']}"
    return escape_unprintable(line.rstrip())
