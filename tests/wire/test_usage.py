import json

import pytest

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from callgate.wire.usage import Usage
from tests.support.wire import harness

CHAT = {"prompt_tokens": 100, "completion_tokens": 10}
RESPONSES = {"input_tokens": 100, "output_tokens": 10}
CACHE = {"cached_tokens": 60, "cache_write_tokens": 30}
REASONING = {"completion_tokens_details": {"reasoning_tokens": 7}}
COMPACTION = {"type": "compaction", "input_tokens": 5000, "output_tokens": 40, "cache_read_input_tokens": 900}


@pytest.mark.parametrize(
    ("api", "reported", "read"),
    [
        ("chat", {}, Usage()),
        ("chat", CHAT | REASONING | {"total_tokens": 110}, Usage(100, 10)),
        ("chat", CHAT | REASONING | {"total_tokens": 117}, Usage(100, 17)),
        ("chat", CHAT | {"total_tokens": 150}, Usage(100, 50)),
        ("chat", CHAT | {"total_tokens": 0}, Usage(100, 10)),
        ("chat", {"total_tokens": 150}, Usage()),
        ("chat", CHAT | {"prompt_tokens_details": CACHE}, Usage(100, 10, 60, cache_write_tokens=30)),
        ("chat", CHAT | {"cache_creation_input_tokens": 30}, Usage(100, 10, cache_write_tokens=30)),
        ("chat", CHAT | {"cost_in_usd_ticks": 25_000_000}, Usage(100, 10, total_cost_usd=0.0025)),
        ("chat", CHAT | {"cost": {"total_cost": 0.5}}, Usage(100, 10, total_cost_usd=0.5)),
        ("responses", RESPONSES | {"input_tokens_details": CACHE}, Usage(100, 10, 60, cache_write_tokens=30)),
        ("responses", RESPONSES | {"cost_in_usd_ticks": 10**10}, Usage(100, 10, total_cost_usd=1)),
        ("anthropic", RESPONSES | {"cache_creation_input_tokens": 30}, Usage(130, 10, cache_write_tokens=30)),
        ("anthropic", RESPONSES | {"iterations": [COMPACTION, RESPONSES]}, Usage(6000, 50, 900)),
        ("anthropic", RESPONSES | {"iterations": []}, Usage(100, 10)),
    ],
)
def test_usage_includes_all_billed_tokens(api, reported, read):
    gate = harness.build_gate(api, streamed=False)
    harness.run_gate(gate, json.dumps(mock_responses.build_body(api, Turn("Hi")) | {"usage": reported}).encode())
    assert gate.reader.parse_usage() == read
