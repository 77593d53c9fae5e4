"""`callgate init`: writes a starter config and policy."""

import json
import os
import shlex
import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from callgate.errors import UserError
from callgate.text import escape_unprintable

CONFIG = """\
# Callgate's settings. Each also has an environment form, such as CALLGATE_LISTEN or CALLGATE_LIMITS__IDLE.

# Relative to this file. Send the proxy SIGHUP to reload it.
policy: policy.yaml

# The address that clients connect to.
# listen: 127.0.0.1:8484

# Without this key, /openai (also /v1), /anthropic, /gemini and /ollama lead to those providers, and each client's
# own key is forwarded. With `api_key`, only Callgate holds the key, so an agent cannot bypass the proxy.
# upstreams:
#   openai:
#     url: https://api.openai.com/v1
#     api_key: ${OPENAI_API_KEY}

# The audit log goes to stdout, and holds digests of arguments. This keeps a file too, with the arguments.
# audit:
#   to: [stdout, audit.jsonl]
#   content: arguments

# These two enable approval of `ask` verdicts in the console. Without them, such calls are withheld.
# admin:
#   listen: 127.0.0.1:8485
# approvals:
#   timeout: 120s
"""

POLICY = """\
# Which tool calls reach the app. Every rule that applies gives a verdict, and the strictest wins:
# deny overrides ask, and ask overrides allow. Order never matters.
version: 1

# The verdict for a call that no rule covers: deny, ask or allow.
default: {default}

# What the client gets in place of a denied call: an error, a notice as text, or the model's next attempt (retry).
on_deny: {on_deny}

# To record verdicts but still release denied calls, while you write the rules:
# mode: watch
"""

STARTER_RULES = """
# Replace these with your app's tools.
rules:
  - allow: [get_weather, "search_*"]

  - allow: send_email
    only_if:
      to: {email_domain: acme.example}
    otherwise: ask
    reason: Mail to other domains needs a person's approval.

# These run at every load, and a failure rejects the policy.
tests:
  - {call: get_weather, with: {city: Oslo}, expect: allow}
  - {call: send_email, with: {to: ann@acme.example}, expect: allow}
  - {call: send_email, with: {to: bob@other.example}, expect: ask}
  - {call: delete_file, with: {path: notes.txt}, expect: deny}
"""

PRESET_RULES = """
include: [preset:{name}]
{variables}
# Your own rules are added to the preset's.
# rules:
#   - allow: get_weather

# These run at every load, and a failure rejects the policy.
# tests:
#   - {{call: get_weather, with: {{city: Oslo}}, expect: allow}}
"""

IMPORTED_RULES = """
include: [preset:coding-agent]
"""


class Agent(StrEnum):
    claude = "claude"
    codex = "codex"


def run_command(
    folder: Annotated[Path, typer.Argument(help="Where to write the two files.", metavar="[DIRECTORY]")] = Path(),
    preset: Annotated[str | None, typer.Option(help="Build on a ready-made policy.", metavar="NAME")] = None,
    agents: Annotated[
        list[Agent] | None,
        typer.Option("--from", case_sensitive=False, help="Import Claude Code's permissions or Codex's rules."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Write a commented config.yaml and policy.yaml. Nothing is overwritten."""
    config = folder / "config.yaml"
    policy = folder / "policy.yaml"
    if agents and preset not in (None, "coding-agent", "preset:coding-agent"):
        _exit_with_error("--from builds on the preset coding-agent. Leave --preset out.")
    skipped_rules: list[str] = []
    if agents:
        rules, skipped_rules = _build_imported_policy(agents)
    else:
        rules = (
            POLICY.format(default="deny", on_deny="error") + STARTER_RULES
            if preset is None
            else _build_preset_policy(preset)
        )
    _write_files(folder, {config: CONFIG, policy: rules})
    if as_json:
        report = {"not_imported": skipped_rules} if agents else {}
        print(json.dumps({"config": str(config), "policy": str(policy), **report}))
        return
    if skipped_rules:
        print("Not imported:", *(f"  {escape_unprintable(line)}" for line in skipped_rules), sep="\n", end="\n\n")
    flag = f"--config {shlex.quote(str(config))}"
    print(
        escape_unprintable(
            f"Wrote {config} and {policy}. Edit the policy, then start the {'agent' if agents else 'proxy'}:"
        )
    )
    print()
    print(escape_unprintable(f"  callgate run {flag} -- {agents[0]}" if agents else f"  callgate serve {flag}"))


def _write_files(folder: Path, texts: dict[Path, str]) -> None:
    if existing := [str(path) for path in texts if os.path.lexists(path)]:
        _exit_with_error(
            f"Not overwriting {' and '.join(existing)}. To write elsewhere, run `callgate init DIRECTORY`."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        _exit_with_error(f"{error.filename or folder}: cannot be written: {error.strerror}")


def _build_imported_policy(agents: list[Agent]) -> tuple[str, list[str]]:
    """Returns the imported policy, validated by loading it, and the rules of `agents` that were skipped."""
    from callgate.launch.importers import claude, codex
    from callgate.launch.importers.builder import PolicyBuilder
    from callgate.policy import load_policy

    builder = PolicyBuilder()
    try:
        for agent in dict.fromkeys(agents):
            (claude if agent is Agent.claude else codex).import_rules(builder)
        text = POLICY.format(default="ask", on_deny="retry") + IMPORTED_RULES + builder.to_yaml()
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "imported.yaml")
            file.write_text(text, encoding="utf-8")
            builder.record_overridden_commands(load_policy(str(file), cwd=Path.cwd()))
    except UserError as error:
        _exit_with_error(str(error))
    return text, builder.skipped_rules


def _build_preset_policy(preset: str) -> str:
    """Returns a policy that includes `preset`, with `default` and `on_deny` copied because includes ignore them."""
    from callgate import yamlfile
    from callgate.policy.loading.sources import PRESETS, list_preset_names

    name = preset.removeprefix("preset:")
    if name not in list_preset_names():
        _exit_with_error(f"There is no preset `{name}`{yamlfile.format_suggestion(name, list_preset_names())}")
    data = yamlfile.read_document(PRESETS / f"{name}.yaml").data
    extras = "".join(f"#   {variable}: []\n" for variable in data.get("vars", {}) if variable.startswith("extra_"))
    head = POLICY.format(default=data.get("default", "deny"), on_deny=data.get("on_deny", "error"))
    variables = f"\n# These lists extend the preset's own.\n# vars:\n{extras}" if extras else ""
    return head + PRESET_RULES.format(name=name, variables=variables)


def _exit_with_error(message: str) -> NoReturn:
    print(escape_unprintable(message), file=sys.stderr)
    raise typer.Exit(2)
