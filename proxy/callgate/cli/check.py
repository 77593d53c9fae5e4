"""`callgate check`: evaluates one call and explains the verdict."""

import codecs
import json
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from callgate.errors import UserError
from callgate.text import escape_unprintable

if TYPE_CHECKING:
    from pydantic import BaseModel

    from callgate.policy import Decision, DryRun, RuleExplanation

EXIT_CODES = {"allow": 0, "deny": 1, "ask": 3}
BAD_USAGE = 2


def run_command(
    policy: Annotated[str, typer.Argument(help="A policy file, or preset:NAME.")],
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    args_json: Annotated[str, typer.Argument(help="The arguments as a JSON object; - reads standard input.")] = "{}",
    user: Annotated[str | None, typer.Option(help="The caller's name.")] = None,
    role: Annotated[list[str] | None, typer.Option(help="A role of the caller. Repeatable.")] = None,
    history: Annotated[
        list[str] | None,
        typer.Option(metavar="STEP", help="An earlier step as in a policy's tests, such as '{user: Hi}'. Repeatable."),
    ] = None,
    claims: Annotated[str | None, typer.Option(metavar="JSON", help="The caller's claims as a JSON object.")] = None,
    now: Annotated[
        str | None, typer.Option(metavar="TIME", help="The time of the call, such as 2030-01-31T09:00:00Z.")
    ] = None,
    tools: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="The tools that the request offers, as an object of names and JSON Schemas."),
    ] = None,
    annotations: Annotated[
        str | None, typer.Option(metavar="JSON", help="The tool's MCP annotations. Without this, they are unknown.")
    ] = None,
    lookup: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MOCK", help="A mock response, such as '{lookup: order, result: {total: 5}}'. Repeatable."
        ),
    ] = None,
    show_all: Annotated[bool, typer.Option("--all", help="Also show the rules that did not decide.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the decision as JSON.")] = False,
) -> None:
    """Give a policy's verdict on one call, and explain it. Exits 0 for allow, 1 for deny, 3 for ask."""
    from callgate.policy import MockLookupError, evaluate_dry_run, load_policy
    from callgate.policy.schema.cases import StepEntry
    from callgate.policy.schema.lookups import MockLookup

    try:
        dry_run_data: dict[str, Any] = {"call": tool, "with": _parse_json_object("ARGS_JSON", args_json)}
        dry_run_data["history"] = [_parse_entry("--history", text, StepEntry) for text in history or ()]
        dry_run_data["lookups"] = [_parse_entry("--lookup", text, MockLookup) for text in lookup or ()]
        if user or role or claims:
            dry_run_data["as"] = {
                "user": user or "someone",
                "roles": role or [],
                "claims": _parse_json_object("--claims", claims),
            }
        if now is not None:
            dry_run_data["now"] = now
        if annotations is not None:
            dry_run_data["annotations"] = _parse_json_object("--annotations", annotations)
        if tools is not None:
            dry_run_data["tools"] = _parse_json_object("--tools", tools)
        dry_run = _validate_dry_run(dry_run_data)
        loaded = load_policy(policy, cwd=Path.cwd(), test_presets=False)
        decision = evaluate_dry_run(loaded, dry_run, now=time.time())
    except (UserError, MockLookupError) as error:
        print(f"--lookup: {error}" if isinstance(error, MockLookupError) else error, file=sys.stderr)
        raise typer.Exit(BAD_USAGE) from None
    if as_json:
        print(json.dumps(decision.to_json() | {"mode": loaded.mode}))
    else:
        print("\n".join(map(escape_unprintable, _format_report(decision, loaded.mode, show_all))))
    raise typer.Exit(EXIT_CODES[decision.verdict])


def _parse_json_object(name: str, text: str | None) -> dict[str, Any]:
    from callgate import strict_json

    raw = sys.stdin.buffer.read() if text == "-" else os.fsencode("{}" if text is None else text)
    raw = raw.removeprefix(codecs.BOM_UTF8)
    try:
        value = strict_json.parse_json(raw, exact=False)
    except strict_json.MalformedInputError:
        raise UserError(f"{name} is not valid JSON: {escape_unprintable(strict_json.describe_error(raw))}") from None
    if not isinstance(value, dict):
        raise UserError(f'{name} must be a JSON object, such as \'{{"name": "value"}}\'')
    return value


def _parse_entry[Entry: BaseModel](option: str, text: str, model: type[Entry]) -> Entry:
    from callgate.yamlfile import parse_document

    return parse_document(os.fsencode(text), Path(option)).validate_model(model)


def _validate_dry_run(dry_run_data: dict[str, Any]) -> DryRun:
    from pydantic import ValidationError

    from callgate.policy import DryRun
    from callgate.yamlfile import list_problems

    try:
        return DryRun.model_validate(dry_run_data)
    except ValidationError as error:
        raise UserError("\n".join(cause for _, cause in list_problems(error, DryRun))) from None


def _format_report(decision: Decision, mode: str, show_all: bool) -> list[str]:
    lines = [f"{decision.verdict}: {decision.reason}"]
    by_default = "default" in decision.rules
    # If the default decides, list every rule to show why none applied.
    lines += _format_rules(decision, only_deciding=not (show_all or by_default))
    if by_default:
        lines.append(f"  default: {decision.verdict}, since no rule surely applies")
    over_limit_rules = {
        explanation.id
        for explanation in (*decision.applicable_rules, *decision.inapplicable_rules)
        if any(each.clause == "over_limit" for each in explanation.clause_results)
    }
    for quota in decision.limits:
        size = f"a total `{quota.sum}` of {quota.at_most}" if quota.sum else f"{quota.at_most} such calls"
        effect = "applies past" if quota.rule in over_limit_rules else "allows"
        lines.append(f"  {quota.rule} {effect} {size} in {quota.seconds:g}s")
    if watched := decision.watched:
        lines.append(f"  with the watched rules: {watched.verdict} from {', '.join(watched.rules)}: {watched.reason}")
    if mode == "watch" and decision.verdict != "allow":
        lines.append("  mode is watch, so the call would be released all the same")
    return lines


def _format_rules(decision: Decision, *, only_deciding: bool) -> list[str]:
    shown = [
        explanation
        for explanation in decision.applicable_rules
        if explanation.id in decision.rules or not only_deciding
    ]
    lines = []
    for explanation in shown:
        qualifier = "" if explanation.definitely_applies else " (it only might apply)"
        lines += _format_rule(explanation, f"{explanation.verdict or 'grants nothing'}{qualifier}")
    if not only_deciding:
        for explanation in decision.inapplicable_rules:
            lines += _format_rule(explanation, "does not apply")
    elif hidden := len(decision.applicable_rules) + len(decision.inapplicable_rules) - len(shown):
        lines.append(f"  --all shows {hidden} more {'rule' if hidden == 1 else 'rules'} for this tool")
    return lines


def _format_rule(explanation: RuleExplanation, outcome: str) -> list[str]:
    location = f"{explanation.file}:{explanation.line}"
    name = location if location.endswith(explanation.id) else f"{explanation.id} ({location})"
    return [f"  {name}: {outcome}", *(f"    {note.clause}: {note.text}" for note in explanation.clause_results)]
