"""The inputs and expected result of one turn, shared by the mock provider, the client and the checks."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Json, Turn
from dev.soak.kinds import (
    ALL_APIS,
    APPROVAL_TOOLS,
    DENIED,
    EXECUTION_APIS,
    KINDS,
    LOG_DOWN,
    LOOKUP_TOOL,
    ONLY_HTTP,
    ONLY_STREAMED,
    OVERLOADED,
    PENDING,
    RANDOM_KINDS,
    STORE_DOWN,
    CaseKind,
)

MARKER = re.compile(rb"mark(\d{8})x")
FORBIDDEN = "~"
"""A character that occurs only in the arguments of calls that must not be delivered."""
EVENT_BYTES = 2 * 2**20
USERS = 4
FOLLOW_UP_STEP = 10_000_000
"""A follow-up's number is its first turn's number plus a multiple of this value."""
TURNS_PER_ACCOUNT = 200
"""Consecutive turns share an account, so that a rate limit is under contention throughout the run."""

Outage = Literal["store", "disk"]


@dataclass(frozen=True)
class Case:
    number: int
    kind_name: str
    api: str
    streamed: bool = True
    seed: int = field(default=0, repr=False)
    is_new_user: bool = field(default=False, repr=False)
    outage: Outage | None = None
    """The outage that overlapped this turn, if any."""

    @classmethod
    def generate_case(
        cls, seed: int, number: int, names: Sequence[str] = RANDOM_KINDS, apis: Sequence[str] = ALL_APIS
    ) -> Case:
        """Returns case `number`, of a weighted random kind in `names`, in one of `apis` that the kind supports."""
        rng = random.Random(f"{seed} {number}")
        weights = [KINDS[name].weight for name in names]
        (name,) = rng.choices(names, weights if any(weights) else None)
        api = rng.choice([each for each in KINDS[name].apis if each in apis])
        return cls(number, name, api, name in ONLY_STREAMED or rng.random() < 0.8, seed)

    @property
    def is_execution(self) -> bool:
        return self.api in EXECUTION_APIS

    @property
    def kind(self) -> CaseKind:
        return KINDS[self.kind_name]

    @property
    def needs_approval(self) -> bool:
        return not APPROVAL_TOOLS.isdisjoint(self.kind.tools)

    @property
    def expected_results(self) -> frozenset[str]:
        """The acceptable results. The store may always time out. `check_records` limits an approval's denial."""
        results = self.kind.expected_results
        if self.kind.tools:
            results |= STORE_DOWN
        if self.needs_approval:
            results |= DENIED
        if self.kind.is_durable:  # `approvals.timeout` may end before the approval request is created.
            results |= OVERLOADED
        if self.needs_approval and self.outage and self.is_follow_up:  # The first turn's approval may be lost.
            results |= PENDING
        if self.outage == "disk":
            results |= LOG_DOWN
        return results

    @property
    def first_number(self) -> int:
        """The number of the turn that this case follows up, or else its own number."""
        return self.number % FOLLOW_UP_STEP

    @property
    def is_follow_up(self) -> bool:
        return self.number != self.first_number

    def build_follow_ups(self) -> list[Case]:
        follow_ups = []
        for index, name in enumerate(self.kind.follow_ups, 1):
            api = self.api if self.api in KINDS[name].apis else self.create_rng(f"api {index}").choice(KINDS[name].apis)
            follow_ups.append(replace(self, number=self.number + index * FOLLOW_UP_STEP, kind_name=name, api=api))
        return follow_ups

    @property
    def original(self) -> Case:
        """The case whose request and response this one has: its first turn if it repeats that byte for byte."""
        is_identical = self.kind_name == "identical request"
        return replace(self, number=self.first_number, kind_name="stored") if is_identical else self

    @property
    def upstream(self) -> str:
        if self.kind_name == "untrusted":
            return "untrusted"
        security = "tls" if self.create_rng("security").random() < 0.5 else "plain"
        if self.api == "mcp":
            return f"{security}-mcp"
        return f"{security}-sockets" if self.over_websocket else security

    @property
    def over_websocket(self) -> bool:
        """Whether it uses a WebSocket. Cases that need their own session or user cannot share a connection."""
        if (
            self.kind.follow_ups
            or self.kind.is_durable
            or self.kind.agent
            or self.is_follow_up
            or self.kind_name in ONLY_HTTP
        ):
            return False
        return self.api == "responses" and self.streamed and self.create_rng("transport").random() < 0.6

    @property
    def session(self) -> str:
        return f"mark{self.first_number:08}x"

    @property
    def marker(self) -> str:
        return f"mark{self.number:08}x"

    @property
    def user(self) -> str:
        return self.kind.agent or ("newcomer" if self.is_new_user else f"user{self.number % USERS}")

    def create_rng(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {self.number} {purpose}")

    def build_request(self) -> tuple[str, bytes]:
        path, body = mock_responses.build_request(
            self.api, streamed=self.streamed, prompt=f"{self.marker} {'words ' * 300}"
        )
        return path, json.dumps(body).encode()

    def build_turn(self, attempt: int = 0) -> Turn:
        """Returns the model's turn. Each text event and call id contains the complete marker."""
        word = f"{self.marker} é"
        tools = ("look",) if attempt and self.kind_name in ("retried", "retry cut off") else self.kind.tools
        is_corrected = attempt and self.kind_name == "retried"
        filler = FORBIDDEN if self.kind.withheld and not is_corrected else "a"
        if self.kind_name in ("reworded", "stored") and attempt:  # Only the first wording is approved.
            filler = FORBIDDEN
        words = self.create_rng("text").randint(1, 30)
        fragment_size = 1
        length = 60
        if self.kind_name in ("huge event", "oversized event"):
            words = fragment_size = (EVENT_BYTES // 3 if self.kind_name == "huge event" else EVENT_BYTES + 99) // len(
                word
            )
        elif self.kind_name == "slow reader":
            words = 20_000
            fragment_size = 500
        elif self.kind_name == "huge argument":
            fragment_size = 200
            length = 500_000
        calls = [
            (tool, self._build_arguments(tool, index) | {"note": filler * length}) for index, tool in enumerate(tools)
        ]
        return Turn(word * words, calls, id=f"{self.marker}{attempt}", fragment_length=fragment_size * len(word))

    def _build_arguments(self, tool: str, index: int) -> Json:
        if tool in APPROVAL_TOOLS:
            return {"ticket": str(self.first_number)}
        if tool in ("ship", LOOKUP_TOOL):
            return {"order": self.session}
        arguments: Json = {"path": f"/{self.marker}/{index}"}
        if tool == "transfer":
            arguments["account"] = f"account{self.number // TURNS_PER_ACCOUNT}"
            arguments["amount"] = self.create_rng(f"amount {index}").randint(1, 160) / 4
        return arguments

    def get_simulated_kind(self, attempt: int) -> str:
        """Returns the name of the kind that the provider simulates in `attempt`."""
        return "cut off" if attempt and self.kind_name == "retry cut off" else self.kind_name

    @property
    def deliverable_turn(self) -> Turn | None:
        """The only turn whose calls the client may receive."""
        if self.kind_name == "retried":
            return self.build_turn(1)
        return None if self.kind.withheld else self.original.build_turn()
