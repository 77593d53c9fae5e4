"""`callgate resume`: ends a suspension."""

import json
from typing import Annotated

import typer

from callgate.cli.admin_client import AdminClient
from callgate.cli.approvals import DEFAULT_URL, Json, Name, Url
from callgate.cli.suspend import Reason
from callgate.config.os_user import get_login_name


def run_command(
    id: Annotated[str, typer.Argument(help="The id that `callgate suspend --list` shows.")],
    reason: Reason = "",
    name: Name = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """End a suspension. The approvals that it cancelled stay cancelled."""
    body = {"reason": reason, "actor": name or get_login_name()}
    result = AdminClient(url).post_action("suspensions", id, "resume", body)
    print(json.dumps(result) if as_json else f"Resumed {result['id']}.")
