"""An agent loop for each official SDK: sends a request, runs the returned calls, sends their results, and repeats."""

import json
from dataclasses import dataclass, field

from tests.support.apis import DOUBLES

ERRORS = tuple(error for double in DOUBLES.values() for error in double.errors)
MAX_TURNS = 5


@dataclass
class Agent:
    """Streamed turns use each SDK's stream helper, which is its strictest parser."""

    base_url: str
    streamed: bool = True
    options: dict = field(default_factory=dict)
    executed_calls: list = field(default_factory=list)
    texts: list = field(default_factory=list)
    tokens: list = field(default_factory=list)
    history: list = field(default_factory=list)

    def send_prompt(self, api, prompt="Go"):
        """Runs the loop for `prompt`, and returns the last turn's text."""
        self.history.append(DOUBLES[api].build_user_message(prompt))
        for _ in range(MAX_TURNS):
            before = len(self.executed_calls)
            DOUBLES[api].run_turn(self)
            if len(self.executed_calls) == before:
                return self.texts[-1]
        raise AssertionError("the loop never ended")

    def run_tool(self, name, arguments):
        self.executed_calls.append((name, json.loads(arguments) if isinstance(arguments, str) else arguments))
        return "result"
