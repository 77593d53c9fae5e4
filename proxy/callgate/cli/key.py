"""`callgate key`: generates a Callgate key."""

import json
import secrets
from typing import Annotated

import typer

PREFIX = "cgk_"
"""Distinguishes a Callgate key from a provider key, for users and secret scanners."""


def _validate_name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise typer.BadParameter("expected a name with no control characters")
    return text.strip()


def run_command(
    user: Annotated[str, typer.Argument(help="Whose key it is.", metavar="USER")],
    roles: Annotated[list[str] | None, typer.Option("--role", help="A role of the user; may be repeated.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the key and its entry as JSON.")] = False,
) -> None:
    """Make a key for a client, and print the config entry that admits it."""
    from callgate.config.identity import compute_key_digest

    key = PREFIX + secrets.token_hex(32)
    entry: dict[str, object] = {"sha256": compute_key_digest(key), "user": _validate_name(user)}
    if roles:
        entry["roles"] = [_validate_name(role) for role in roles]
    if as_json:
        print(json.dumps({"key": key, **entry}))
        return
    fields = ", ".join(f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in entry.items())
    print(f"Give this key to the client. It is stored nowhere and cannot be shown again:\n\n{key}\n")
    print("Add this entry to the config, and send Callgate a SIGHUP or restart it:\n")
    print("identity:\n  keys:\n    - {" + fields.replace("${", "$${") + "}")
