"""The block search, compared with reading every line."""

import asyncio
import contextlib
import itertools
import json
import random

import pytest

from callgate.audit.outcomes import OUTCOMES
from callgate.audit.reading import blocks
from callgate.audit.reading.query import RecordFilter
from callgate.audit.reading.search import LogSearch, search_log
from callgate.audit_tools import reader
from callgate.calls import Identity
from tests.support.audit_logs import STATS, build_tool_use, open_audit_log, read_records, write_log

NAMES = ["a", "ab", 'q"\\', "é\ud800", "[a]", "*"]
DECISIONS = [
    *(
        {"verdict": verdict, "released": released}
        for verdict in ("allow", "deny", "ask", "incomplete")
        for released in (True, False)
    ),
    *({"verdict": "ask", "released": True, "approval": each, "question": "q"} for each in ("approved", "remembered")),
    *({"verdict": "ask", "approval": each} for each in ("denied", "timed_out", "pending", "withdrawn", "not_asked")),
    {"watched": {"verdict": "deny", "rules": ["trial"], "reason": ""}},
]
CALLS = RecordFilter(types=["tool_use"])


async def record_random_requests(log):
    generator = random.Random(1)
    for number in range(120):
        agent, user, session, tool, rule = generator.choices(NAMES, k=5)
        request_log = log.begin_request(str(number), {"session-id": session})
        request_log.set_caller(Identity(user, agent=generator.choice([agent, None])))
        # The arguments contain the substrings that the search looks for, and some span several blocks.
        arguments = {"user": "a", "withheld": [0], "event": "reclaimed", "text": "x" * generator.choice([1, 1, 3000])}
        use = build_tool_use(tool, arguments, rules=[rule], **DECISIONS[number % len(DECISIONS)])
        await request_log.record_tool_uses([use])
        if generator.random() < 0.3 and use.fields.get("approval") == "approved":
            await log.record_approval("reclaimed", request_id=str(number), question="q")
        elif generator.random() < 0.3:
            with contextlib.suppress(OSError), request_log.withhold_on_error():
                raise OSError
            request_log.record_error("audit_unavailable", "", True, {}, None, STATS)
        else:
            request_log.record_done("tool_calls", STATS)


@pytest.fixture(scope="module")
def random_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "audit.jsonl"
    with open_audit_log(path, content="arguments", rotate="16KiB") as log:
        asyncio.run(record_random_requests(log))
    lines = reader.reconcile_releases(reader.read_logs(list(path.parent.iterdir())))
    return path, [line.record for line in lines]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1024)


def read_page(path, record_filter, before, limit):
    with blocks.open_rotated_log(path) as log_blocks:
        search = LogSearch(log_blocks, record_filter)
        records = list(itertools.islice(search.find_newest(before), limit))
        return records, search.position and search.position.format_cursor()


@pytest.mark.parametrize(
    "criteria",
    [
        {},
        *({"outcomes": [outcome]} for outcome in OUTCOMES),
        *(
            {name: [value]}
            for name in ("agents", "users", "sessions", "tools", "rules")
            for value in [*NAMES[2:5], "a*", "*b"]
        ),
        {"agents": ["-", "ab"], "users": ["a?", "a"], "verdicts": ["ask"]},
        {"rules": ["trial"]},
        {"rules": ["*"], "tools": ["?"]},
    ],
    ids=ascii,
)
def test_pages_and_forward_search_equal_full_read(random_log, criteria):
    path, all_records = random_log
    record_filter = RecordFilter(**criteria)
    expected = list(filter(record_filter.matches_record, all_records))
    records, cursor = read_page(path, record_filter, None, 3)
    while cursor:
        page, cursor = read_page(path, record_filter, cursor, len(expected) // 2 + 1)
        records += page
    assert records[::-1] == expected != []
    with blocks.open_rotated_log(path) as log_blocks:
        assert list(LogSearch(log_blocks, record_filter).find_in_blocks(range(len(log_blocks)))) == expected


def test_cursor_survives_rotation_and_restart_but_not_removal(log_path):
    write_log(log_path, [build_tool_use(name) for name in "abc"])
    _, cursor = read_page(log_path, CALLS, None, 1)
    write_log(log_path, [build_tool_use(name) for name in "defgh"], rotate="2KiB")
    assert [record["tool_name"] for record in read_page(log_path, CALLS, cursor, 9)[0]] == ["b", "a"]
    log_path.with_suffix(".jsonl.000001").rename(log_path.with_suffix(".jsonl.000001.gz"))
    with pytest.raises(blocks.UnknownCursorError):
        read_page(log_path, CALLS, cursor, 9)
    with blocks.open_rotated_log(log_path) as log_blocks:
        assert log_blocks.compressed_file_count == 1


def test_rotation_during_search_loses_no_record(log_path):
    write_log(log_path, [build_tool_use(name) for name in "abc"])
    records = search_log(log_path, CALLS)
    first = next(records)
    write_log(log_path, [build_tool_use(name) for name in "def"], rotate="2KiB")
    assert [record["tool_name"] for record in (first, *records)] == ["c", "b", "a"]


def test_torn_line_is_skipped_before_and_after_restart(log_path):
    with write_log(log_path, [build_tool_use("a")]).open("ab") as file:
        file.write(b'{"type":"tool_use","timest')
    assert [record["tool_name"] for record in search_log(log_path, CALLS)] == ["a"]
    write_log(log_path, [build_tool_use("b")])
    assert [record["tool_name"] for record in search_log(log_path, CALLS)] == ["b", "a"]


def test_period_skips_blocks_and_tolerates_clock_reset(log_path, monkeypatch):
    [template] = read_records(write_log(log_path, [build_tool_use()]), "tool_use")
    hours = [*range(100), *range(40, 100)]
    lines = (json.dumps(template | {"timestamp": hour * 3_600_000}, separators=(",", ":")) for hour in hours)
    log_path.write_text("\n".join(lines) + "\n")
    read_indexes = set()
    read_block = blocks.LogBlocks.read_block
    monkeypatch.setattr(
        blocks.LogBlocks, "read_block", lambda self, index: read_indexes.add(index) or read_block(self, index)
    )
    monkeypatch.setattr(LogSearch, "_load_corrections", lambda *_: False)
    records = search_log(log_path, RecordFilter(since_ms=40 * 3_600_000, until_ms=43 * 3_600_000))
    assert [record["timestamp"] // 3_600_000 for record in records] == [42, 41, 40] * 2
    assert len(read_indexes) < 12
