"""Generates the seeded cases of the differential tests and checks their results."""

import itertools
import json
import os
import secrets
import time
from random import Random

from callgate.wire.gate import GateState
from tests.support.wire import harness
from tests.support.wire.differential import (
    anthropic_api,
    bedrock_api,
    chat_api,
    gemini_api,
    interactions_api,
    ollama_api,
    responses_api,
)
from tests.support.wire.differential.api import UNKNOWN
from tests.support.wire.differential.mutator import Mutator

APIS = [
    chat_api.API,
    responses_api.API,
    anthropic_api.API,
    gemini_api.API,
    interactions_api.API,
    ollama_api.API,
    bedrock_api.CONVERSE,
    bedrock_api.INVOKE,
]
SECONDS = float(os.environ.get("DIFFERENTIAL_SECONDS", 0))


def generate_seeds(api):
    if "DIFFERENTIAL_SEED" in os.environ:
        return [int(os.environ["DIFFERENTIAL_SEED"])]
    if not SECONDS:
        return range(api.cases)
    end = time.monotonic() + SECONDS / len(APIS)
    return itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(secrets.randbits(48)))


class Case:
    def __init__(self, api, seed):
        self.api = api
        self.seed = seed
        self.random = Random(seed)
        self.streamed = self.random.random() < 0.85
        self.readers = api.stream_readers if self.streamed else api.body_readers
        self.sent = []

    def build_mutated_response(self):
        samples = self.api.streams if self.streamed else [[body] for body in self.api.bodies]
        mutator = Mutator([*itertools.chain(*self.api.streams), *self.api.bodies])
        # The samples share objects, so a JSON round trip isolates the mutation of one event from the others.
        sample = json.loads(json.dumps(self.random.choice(samples)))
        events = mutator.mutate_events(sample, self.random, streamed=self.streamed)
        self.sent.append(self.api.encode(events) if self.streamed else json.dumps(events[0]).encode())
        return self.sent[-1]

    def run_gate(self):
        """Returns the client's bytes and the released calls, for a random verdict."""
        gate = harness.build_gate(self.api.name, streamed=self.streamed, lenient=self.random.random() < 0.3)
        out = gate.feed_bytes(self.build_mutated_response()) + gate.end_body()
        if gate.state is GateState.DECIDING and gate.calls and self.random.random() < 0.2:
            if self.random.random() < 0.3:
                return out + (gate.build_notice("No.") or b""), []
            if not (retry := gate.build_retry(["No."] * len(gate.calls))):
                return out, []
            out += retry[0] + gate.feed_bytes(self.build_mutated_response()) + gate.end_body()
        if gate.state is GateState.FAILED:
            return out, []
        released = [(call.name, call.arguments) for call in gate.calls]
        return out + gate.release_calls(), released

    def assert_calls_released(self, groups, released):
        """Asserts that each call in a group matches a distinct call in `released`."""
        for group in groups:
            left = list(released)
            for seen in sorted(group, key=lambda seen: seen.arguments is UNKNOWN):
                match = next((call for call in left if all(map(is_match, seen, call, strict=False))), None)
                sent = "\n".join(reply.decode(errors="replace") for reply in self.sent)
                assert match, f"seed {self.seed}: the SDK yielded {seen}, and {released} was released, from\n{sent}"
                left.remove(match)


def is_match(seen, authorized):
    return seen is UNKNOWN or json.dumps(seen, sort_keys=True, default=repr) == json.dumps(authorized, sort_keys=True)
