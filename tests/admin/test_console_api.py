"""The API data that the console uses: outcomes, masked arguments, cursors and cards."""

import pytest

from callgate.admin import approvals, rows
from tests.support.approvals.calls import request_approval, wait_for_requests

pytestmark = pytest.mark.anyio
OUTCOMES = [
    ("allowed", {"verdict": "allow"}),
    ("approved", {"verdict": "ask", "approval": "approved", "released": True}),
    ("remembered", {"verdict": "ask", "approval": "remembered", "released": True}),
    ("watched", {"verdict": "deny", "released": True, "mode": "watch"}),
    ("watched", {"verdict": "allow", "watched": {"verdict": "deny", "rules": ["new"], "reason": "No."}}),
    ("denied", {"verdict": "deny"}),
    *[(status, {"verdict": "ask", "approval": status}) for status in ("denied", "timed_out", "pending", "withdrawn")],
    ("not_asked", {"verdict": "ask", "approval": "not_asked"}),
    ("withheld", {"verdict": "allow", "released": False}),
    ("withheld", {"verdict": "ask", "approval": "approved"}),
    ("withheld", {"verdict": "ask"}),
    ("cut_off", {"verdict": "incomplete"}),
]


async def test_each_decision_is_classified_and_counted(admin):
    for _, facts in OUTCOMES:
        await admin.record_decision(**facts)
    content = (await admin.get("/api/decisions")).json()
    outcomes = [outcome for outcome, _ in OUTCOMES]
    assert [row["outcome"] for row in content["decisions"]] == outcomes
    assert content["outcomes"] == {outcome: outcomes.count(outcome) for outcome in outcomes}


async def test_rows_contain_masked_arguments_absent_from_audit_log(admin, tmp_path):
    await admin.record_decision(arguments={"description": "Look.", "command": "git status\n  --password hunter2"})
    await admin.record_decision(arguments={"content": "x" * 20_000, "path": "a.txt", "card": "4111"})
    response = await admin.get("/api/decisions")
    command, write = response.json()["decisions"]
    assert command["preview"].startswith("git status --password ")
    assert write["preview"].startswith("path: a.txt, card: ")
    assert "hunter2" not in response.text
    assert "4111" not in str(write["fields"])
    assert sum(len(field["text"]) for field in write["fields"]) == rows.MAX_ARGUMENT_CHARACTERS
    assert len(write["fields"][0]["text"]) + write["characters_cut"] == 20_000
    assert "git status" not in (tmp_path / "audit.jsonl").read_text()


async def test_row_of_long_edit_contains_changed_line(admin):
    old = "".join(f"line {n}\n" for n in range(5000))
    await admin.record_decision(arguments={"old_string": old, "new_string": old.replace("line 4000", "changed")})
    [row] = (await admin.get("/api/decisions")).json()["decisions"]
    assert "\n-line 4000\n+changed\n" in row["fields"][0]["text"]
    assert row["preview"] == "-line 4000 +changed"


async def test_cursor_applies_only_to_its_instance(admin):
    for _ in range(3):
        await admin.record_decision()
    instance = (await admin.get("/api/status")).json()["instance"]
    for cursors, numbers in [([f"{instance}:2", "other:9"], [3]), (["other:9"], [1, 2, 3])]:
        content = (await admin.get("/api/decisions", params={"after": cursors})).json()
        assert (content["instance"], [row["number"] for row in content["decisions"]]) == (instance, numbers)


async def test_full_listing_returns_new_cards_and_outcomes_of_known_ids(admin, monkeypatch):
    for n in range(4):
        request_approval(admin.approvals, arguments={"n": n})
    ids = [request.id for request in await wait_for_requests(admin.approvals, 4)]
    await admin.post(f"/api/approvals/{ids[0]}/deny", json={"approver": "bob"})
    query = {"full": "", "known": f"{ids[0]},{ids[1]},lost"}
    content = (await admin.get("/api/approvals", params=query)).json()
    assert [("fields" in card, card["id"]) for card in content["approvals"]] == [
        (False, ids[1]),
        (True, ids[2]),
        (True, ids[3]),
    ]
    assert content["ended"] == {
        ids[0]: {"status": "denied", "approver": "bob", "verified": False},
        "lost": {"status": None, "approver": None, "verified": None},
    }
    monkeypatch.setattr(approvals, "MAX_CARD_CHARACTERS", 1)
    cards = (await admin.get("/api/approvals", params=query)).json()["approvals"]
    assert ["fields" in card for card in cards] == [False, True, False]
