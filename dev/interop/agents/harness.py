"""Shared helpers: a scripted model, and a run with one agent's settings in its home."""

import itertools
import json
import os
from pathlib import Path

from callgate.demo.mock_responses import Turn
from tests.support.launch.harness import ADMIN_TOKEN, RunHarness
from tests.support.provider import build_raw_json

PROVIDER_KEY = "dummy-provider-key"
FINAL_TEXT = "The task is finished."
ROUTING = json.dumps({"complexity_reasoning": "A small task.", "complexity_score": 1, "next_speaker": "user"})


def build_model_script(agent, commands):
    """Returns a script with one of `commands` per turn. Requests without the shell tool are for titles or routing."""
    tool, argument = agent.shell
    remaining, numbers = list(commands), itertools.count()

    def build_turn(seen):
        if not seen.body:  # A sandboxed command's request.
            return build_raw_json({})
        declared = [seen.json.get("tools"), [item.get("tools") for item in seen.json.get("input", ())]]
        if f'"name": "{tool}"' not in json.dumps(declared):
            return Turn(ROUTING, id=f"aside{next(numbers)}", fragment_length=200)
        calls = [remaining.pop(0)] if remaining else []
        calls = [(tool, {argument: call, "description": "A step"}) if isinstance(call, str) else call for call in calls]
        return Turn("Next." if calls else FINAL_TEXT, calls, "Thinking.", f"turn{next(numbers)}")

    return build_turn


def prepare_run(directory, provider, agent, *, own_url=False, key=PROVIDER_KEY):
    run = RunHarness(directory, provider)
    for name, text in agent.files(provider.url if own_url else None).items():
        run.write_file(run.home / name, text)
    if own_url:
        del run.environ[f"CALLGATE_UPSTREAMS__{agent.upstream.upper()}__URL"]
    programs = os.environ["INTEROP_AGENTS"]
    assert Path(programs, agent.command[0]).exists(), "it is not installed, and no other copy may stand in"
    run.environ |= agent.environ | {"PATH": f"{programs}:/usr/bin:/bin", "CALLGATE_ADMIN__TOKEN": ADMIN_TOKEN}
    run.environ |= {agent.key_variable: key} if key else {}
    return run


def start_run(directory, provider, agent, *, config=None, **options):
    run = prepare_run(directory, provider, agent, **options)
    return run.start_command(agent.command, "--policy", "preset:coding-agent", config=config)


def get_received_keys(provider):
    names = ("authorization", "x-api-key", "x-goog-api-key", "x-callgate-key")
    return {seen.headers[name].split()[-1] for seen in provider.requests for name in names if name in seen.headers}
