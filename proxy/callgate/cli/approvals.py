"""`callgate approvals`: lists and resolves approval requests, and manages grants."""

import itertools
import json
import time
from enum import StrEnum
from typing import Annotated, Any

import typer

from callgate.cli.admin_client import NOT_PENDING_CODES, AdminClient, exit_with_error
from callgate.config.os_user import get_login_name
from callgate.text import escape_unprintable

command = typer.Typer(help="Approve or deny pending calls, cancel approvals, and revoke grants.", no_args_is_help=True)

DENIAL_BATCH_SIZE = 100  # Keeps each request within the client's timeout.
LISTED_LINES = 20
LISTED_WIDTH = 400
COLOURS = {"+": "green", "-": "red"}
DEFAULT_URL = "http://127.0.0.1:8485"


class GrantDuration(StrEnum):
    SESSION = "session"
    ALWAYS = "always"


Id = Annotated[str, typer.Argument(help="The id that `list` shows.")]
Url = Annotated[str, typer.Option(envvar="CALLGATE_ADMIN_URL", help="The admin listener's address.")]
Name = Annotated[
    str | None,
    typer.Option("--as", help="Your name for the audit log, if you use the admin token.", show_default="your login"),
]
Reason = Annotated[str, typer.Option(help="Goes in the audit log and, for a denial, to the model.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@command.command("list")
def list_requests(
    url: Url = DEFAULT_URL,
    full: Annotated[bool, typer.Option("--full", help="Show long arguments whole.")] = False,
    as_json: Json = False,
) -> None:
    """List the pending approval requests, oldest first."""
    admin = AdminClient(url)
    # Past a size limit the list has only summaries, so those requests are fetched one at a time.
    cards = (
        each if "fields" in each else admin.get_if_pending(f"approvals/{each['id']}")
        for each in admin.get_json("approvals", full="")["approvals"]
    )
    requests = list(filter(None, cards))
    if as_json:
        print(json.dumps(requests))
    else:
        typer.echo("\n\n".join(_format_request(request, full) for request in requests) or "No call is waiting.")


@command.command("approve")
def approve_request(
    id: Id,
    remember: Annotated[
        GrantDuration | None,
        typer.Option(case_sensitive=False, help="Also allow what `list` shows as the call's offer."),
    ] = None,
    reason: Reason = "",
    name: Name = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Approve a pending call. Exits 1 if it is no longer pending."""
    body = {"approver": name or get_login_name(), "reason": reason, "remember": remember}
    result = AdminClient(url).post_action("approvals", id, "approve", body)
    _print_result(result, as_json)
    if result.get("warning"):
        exit_with_error(result["warning"])


@command.command("deny")
def deny_requests(
    ids: Annotated[list[str] | None, typer.Argument(help="The ids that `list` shows.", show_default=False)] = None,
    user: Annotated[str | None, typer.Option(help="Deny all pending calls of this caller.")] = None,
    is_all: Annotated[bool, typer.Option("--all", help="Deny all pending calls.")] = False,
    reason: Reason = "",
    name: Name = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Deny one or more pending calls. Exits 1 if one is no longer pending."""
    if [bool(ids), user is not None, is_all].count(True) != 1:
        exit_with_error("Expected exactly one of: approval request ids, --user or --all.")
    admin = AdminClient(url)
    body = {"approver": name or get_login_name(), "reason": reason}
    if ids and len(ids) == 1:
        _print_result(admin.post_action("approvals", ids[0], "deny", body), as_json)
        return
    ids = ids or [each["id"] for each in admin.get_json("approvals")["approvals"] if is_all or each["user"] == user]
    denied_ids, failures = [], []
    for batch in itertools.batched(
        dict.fromkeys(each.strip().lower() for each in ids), DENIAL_BATCH_SIZE, strict=False
    ):
        result = admin.post_json("approvals/deny", body | {"ids": batch})
        denied_ids += result["denied"]
        failures += result["failed"]
    if as_json:
        print(json.dumps({"denied": denied_ids, "failed": failures}))
    else:
        print(f"Denied {len(denied_ids)} of {len(denied_ids) + len(failures)} calls.")
    if failures:
        status = 1 if all(each["code"] in NOT_PENDING_CODES for each in failures) else 2
        exit_with_error(" ".join(f"{each['id']}: {each['message']}" for each in failures), status)


@command.command("unconsumed")
def list_unconsumed_approvals(url: Url = DEFAULT_URL, as_json: Json = False) -> None:
    """List the approvals that no call has consumed yet."""
    approvals = AdminClient(url).get_json("unconsumed")["unconsumed"]
    if as_json:
        print(json.dumps(approvals))
    else:
        typer.echo("\n".join(map(_format_unconsumed, approvals)) or "There are no unconsumed approvals.")


@command.command("cancel")
def cancel_approval(
    id: Annotated[str, typer.Argument(help="The id that `unconsumed` shows.")],
    reason: Reason = "",
    name: Name = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Cancel an unconsumed approval. Exits 1 if it does not exist."""
    body = {"approver": name or get_login_name(), "reason": reason}
    _print_result(AdminClient(url).post_action("unconsumed", id, "cancel", body), as_json)


@command.command("remembered")
def list_grants(url: Url = DEFAULT_URL, as_json: Json = False) -> None:
    """List the grants."""
    content = AdminClient(url).get_json("remembered")
    if as_json:
        print(json.dumps(content["remembered"]))
    elif content["remembered"] or not content["problem"]:
        typer.echo("\n".join(map(_format_grant, content["remembered"])) or "There are no grants.")
    if content["problem"]:
        exit_with_error(
            f"The grants in `approvals.remember_in` are ignored until the file is valid: {content['problem']}"
        )


@command.command("revoke")
def revoke_grant(
    id: Annotated[str, typer.Argument(help="The id that `remembered` shows.")],
    name: Name = None,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Revoke a grant on every replica. Exits 1 if it does not exist."""
    _print_result(
        AdminClient(url).post_action("remembered", id, "revoke", {"approver": name or get_login_name()}), as_json
    )


def _print_result(result: dict[str, Any], as_json: bool) -> None:
    lasts = {"session": ", and remembered for its session", "always": ", and remembered always"}
    sentence = f"{result['status'].capitalize()} {result['id']}{lasts.get(result.get('remembered', ''), '')}."
    print(json.dumps(result) if as_json else sentence)


def _format_request(request: dict[str, Any], full: bool) -> str:
    caller = f"  for {escape_unprintable(request['user'], 100)}" if request["user"] else ""
    caller += "".join(f"  {key} {escape_unprintable(request[key], 100)}" for key in ("agent", "actor") if request[key])
    tool = typer.style(escape_unprintable(request["tool_name"]), bold=True)
    lines = [
        f"{typer.style(request['id'], 'yellow')}  {tool}{caller}  {_format_remaining_time(request['seconds_left'])}",
        "  " + escape_unprintable(f"{', '.join(request['rules'])}: {request['reason']}"),
    ]
    if request["user_message"]:
        lines += _format_field({"name": "(last user message)", "kind": "text", "text": request["user_message"]}, full)
    for field in request["fields"]:
        lines += _format_field(field, full)
    if request["refusal"]:
        lines.append(f"  {request['refusal']}")
    elif request["offer"]:
        lines.append(f"  With --remember {' or '.join(request['remember'])}: {escape_unprintable(request['offer'])}")
    return "\n".join(lines)


def _format_field(field: dict[str, Any], full: bool) -> list[str]:
    is_diff = field["kind"] == "diff"
    all_lines = field["text"].split("\n")
    folded = {number for first, after in field.get("folds", ()) for number in range(first, after)}
    relevant = [number for number in range(len(all_lines)) if number not in folded]
    width = None if full else LISTED_WIDTH
    numbers = range(len(all_lines)) if full else relevant[:LISTED_LINES]

    lines = ["  " + typer.style(escape_unprintable(field["name"]), dim=True)]
    for previous, number in itertools.pairwise([-1, *numbers]):
        if number > previous + 1:
            lines.append("  ⋮")
        colour = COLOURS.get(all_lines[number][:1]) if is_diff else None
        # The prefix prevents a value's lines from spoofing this command's output.
        lines.append("  │ " + typer.style(escape_unprintable(all_lines[number][:width]), colour))
    if hidden := len(field["text"]) - len("\n".join(all_lines[number][:width] for number in numbers)):
        lines.append(typer.style(f"  {hidden:,} characters are not shown. Add --full.", "yellow", bold=True))
    return lines


def _format_remaining_time(seconds: float | None) -> str:
    if seconds is None:
        return "no time limit"
    if seconds < 600:
        return f"{seconds:.0f}s left"
    hours, minutes = divmod(int(seconds // 60), 60)
    return f"{hours}h {minutes}m left" if hours else f"{minutes}m left"


def _format_approver(entry: dict[str, Any]) -> str:
    return f"by {entry['approver']}{'' if entry['verified'] else ' (unverified)'}"


def _format_unconsumed(approval: dict[str, Any]) -> str:
    remaining_time = _format_remaining_time(max(0, approval["expires_at"] / 1000 - time.time()))
    facts = [approval["tool_name"], approval["user"] and f"for {approval['user']}", _format_approver(approval)]
    heading = escape_unprintable("  ".join(filter(None, [*facts, remaining_time])))
    return f"{typer.style(approval['id'], 'yellow')}  {heading}\n  {escape_unprintable(approval['preview'])}"


def _format_grant(grant: dict[str, Any]) -> str:
    lasts = "always" if grant["lasts"] == "always" else f"in session {grant['session_id']}"
    facts = [lasts, f"for {grant['user'] or 'callers with no identity'}", grant["agent"] and f"agent {grant['agent']}"]
    if grant["approver"]:
        facts.append(_format_approver(grant))
    grant_id = typer.style(grant["id"], "yellow")
    return f"{grant_id}  {escape_unprintable(', '.join(filter(None, facts)))}\n  {escape_unprintable(grant['covers'])}"
