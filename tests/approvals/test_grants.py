"""Grants and the grant file."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callgate.approvals import Approver
from callgate.approvals.errors import GrantNotAllowedError
from callgate.approvals.grants.file import GrantEntry, GrantFile
from callgate.calls import Identity
from callgate.yamlfile import FileError
from tests.support.approvals.calls import BOB, OPERATOR, request_approval, resolve_call, wait_for_requests
from tests.support.polling import wait_until_async

pytestmark = pytest.mark.anyio


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state" / "remembered.yaml"


@pytest.fixture
async def service(replica, file):
    return replica(remember_in=file)


async def is_granted(service, name="restart", **call):
    """Returns whether a call is released without an approval request. Denies any such request."""
    waiting_call = request_approval(service, name, **call)
    await wait_until_async(lambda: waiting_call.done() or service.monitor.list_awaited_requests())
    for request in service.monitor.list_awaited_requests():
        await service.submit_response(request.id, BOB, is_approved=False)
    return (await waiting_call).is_approved


async def test_session_grant_applies_to_its_caller_session_and_tool(service, file):
    request = await resolve_call(service, remember="session")
    assert "restart" in request.scope_description
    answer = await request_approval(service, "restart", {"other": "arguments"})
    [record] = service.read_records("approval")
    assert (answer.status, answer.approver, answer.grant_ids) == ("remembered", "bob", (record["answer"],))
    assert (record["event"], record["question"], record["lasts"]) == ("remembered", request.id, "session")
    for other in ({"user": "cat"}, {"user": None}, {"session": "another"}, {"session": None}, {"name": "reboot"}):
        assert not await is_granted(service, **other)
    assert not file.exists()


async def test_persistent_grant_applies_across_sessions_and_restarts(replica, service, file):
    await resolve_call(service, remember="always")
    restarted = replica(remember_in=file, token="a token that was generated anew")
    assert await is_granted(restarted, session="another")
    assert not await is_granted(restarted, user="cat")
    assert not await is_granted(restarted, user=None)
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


@pytest.mark.parametrize("duration", ["session", "always"])
async def test_revoked_grant_is_audited_and_no_longer_applies(service, duration):
    await resolve_call(service, remember=duration)
    [grant] = await service.grants.list_grants()
    await service.grants.revoke_grant(grant.id, OPERATOR)
    record = service.read_records("approval")[-1]
    assert (record["event"], record["answer"], record["approver"]) == ("revoked", grant.id, "operator")
    assert await service.grants.list_grants() == []
    assert not await is_granted(service)


@pytest.mark.parametrize(
    ("name", "session", "approved", "duration", "cause"),
    [
        ("wipe", "s", True, "always", "cannot be remembered"),
        ("restart", None, True, "session", "no session"),
        ("restart", "s", False, "always", "only for an approval"),
    ],
)
async def test_disallowed_grant_leaves_request_pending(service, name, session, approved, duration, cause):
    request_approval(service, name, session=session)
    [request] = await wait_for_requests(service)
    with pytest.raises(GrantNotAllowedError, match=cause):
        await service.submit_response(request.id, BOB, is_approved=approved, grant_duration=duration)
    assert await wait_for_requests(service) == [request]


async def test_no_scope_is_proposed_with_rule_approvers_or_grants_disabled(replica, service):
    request_approval(service, "payout")
    request_approval(replica(), "restart")
    assert [
        (request.scope_description, request.grant_durations) for request in await wait_for_requests(service, 2)
    ] == [(None, [])] * 2


@pytest.mark.parametrize("keep", [None, "1h"])
async def test_new_grant_releases_pending_calls(replica, file, keep):
    service = replica(remember_in=file, keep=keep)
    waiting_call = [request_approval(service, "restart", {"n": n}) for n in range(3)]
    other = request_approval(service, "restart", user="cat")
    first = next(request for request in await wait_for_requests(service, 4) if request.user == "ann")
    await service.submit_response(first.id, BOB, is_approved=True, grant_duration="always")
    assert sorted(answer.status for answer in await asyncio.gather(*waiting_call)) == ["approved", *["remembered"] * 2]
    assert [request.user for request in await wait_for_requests(service)] == ["cat"]
    assert not other.done()


async def test_file_edit_applies_immediately_and_invalid_file_fails_closed(service, file):
    await resolve_call(service, remember="always")
    good = file.read_text()
    file.write_text(good.replace("tool: restart", "tool: reboot"))
    assert [await is_granted(service, name) for name in ("restart", "reboot")] == [False, True]

    file.write_text(broken := good.replace("user:", "usr:"))
    waiting_call = request_approval(service, "restart")
    [request] = await wait_for_requests(service)
    receipt = await service.submit_response(request.id, BOB, is_approved=True, grant_duration="always")
    assert (await waiting_call).status == "approved"
    assert f"not created: {file}:7: unknown key `usr`" in receipt.warning
    assert file.read_text() == broken
    with pytest.raises(FileError, match="did you mean `user`"):
        GrantFile(file)
    file.write_text(good)
    assert await is_granted(service)


async def test_replicas_share_persistent_grants_and_preserve_file_edits(replica, tmp_path):
    files = [tmp_path / "first.yaml", tmp_path / "second.yaml"]
    first, second = (replica(remember_in=file, replicated=True) for file in files)
    await resolve_call(first, "restart", remember="always")
    await resolve_call(first, "reboot", remember="always")
    assert await is_granted(second)

    await second.grants.revoke_grant((await second.grants.list_grants())[0].id, OPERATOR)
    assert not await is_granted(first)
    await wait_until_async(lambda: "tool: restart" not in files[0].read_text())

    await first.aclose()
    assert await is_granted(second, "reboot")
    files[0].write_text("")
    restarted = replica(remember_in=files[0], replicated=True)
    assert not await is_granted(restarted, "reboot")
    async with asyncio.timeout(10):
        while await second.grants.list_grants():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("is_grant_created", [True, False])
async def test_retried_response_reports_whether_the_grant_was_created(service, file, is_grant_created):
    request_approval(service, "restart")
    [request] = await wait_for_requests(service)
    if not is_grant_created:
        file.parent.write_text("This file blocks the directory.")
    options = {"is_approved": True, "grant_duration": "always", "idempotency_key": "key"}
    confirmations = [await service.submit_response(request.id, BOB, **options) for _ in range(2)]
    assert [each.warning is None for each in confirmations] == [is_grant_created] * 2


async def test_file_edit_releases_a_waiting_call(service, file):
    waiting_call = request_approval(service, "restart")
    [request] = await wait_for_requests(service)
    GrantFile(file).update_entries(add=[GrantEntry(allow=request.proposed_scopes[0], user="ann")])
    assert (await waiting_call).status == "remembered"


def build_entry(tool, user="ann"):
    return GrantEntry(allow={"tool": tool, "rule": "r"}, user=user)


HANDWRITTEN_FILE = """\
# Reviewed in March.
answers:
- allow: {tool: one, rule: r}  # Safe.
  user: ann
# The next is for the night job.
- allow:
    tool: two
    rule: r
  user: ann
"""
LAYOUTS = {
    "by hand": HANDWRITTEN_FILE.encode(),
    "no final line break": HANDWRITTEN_FILE.rstrip().encode(),
    "Windows": HANDWRITTEN_FILE.replace("\n", "\r\n").encode("utf-8-sig"),
    "JSON": json.dumps({"answers": [build_entry("one").to_record(), build_entry("two").to_record()]}).encode(),
}


@pytest.mark.parametrize("raw", LAYOUTS.values(), ids=LAYOUTS)
def test_file_update_preserves_other_entries_and_comments(tmp_path, raw):
    (path := tmp_path / "remembered.yaml").write_bytes(raw)
    file = GrantFile(path)
    file.update_entries(add=[build_entry("three")])
    file.update_entries(remove=[build_entry("two").id])
    assert [answer.allow.tool for answer in file.read_entries()] == ["one", "three"]
    assert all(comment in path.read_bytes() for comment in (b"# Reviewed", b"# Safe.", b"night job") if comment in raw)
    assert path.read_bytes().count(b"\r\n") == (path.read_bytes().count(b"\n") if b"\r" in raw else 0)


@pytest.mark.parametrize("text", ["", "# Mine.\n", "# Mine.\nanswers:\n", "# Mine.\nanswers: []\n"])
def test_empty_file_supports_adding_and_removing_entries(tmp_path, text):
    (path := tmp_path / "remembered.yaml").write_text(text)
    file = GrantFile(path)
    file.update_entries(add=[build_entry("one")])
    assert [answer.allow.tool for answer in file.read_entries()] == ["one"]
    file.update_entries(remove=[build_entry("one").id])
    assert (file.read_entries(), file.error_message) == ([], None)
    assert path.read_text().startswith(text[:7])


@settings(max_examples=25)
@given(st.text(min_size=1) | st.sampled_from(["1.0e5", "null", "no", "a\n- allow: {tool: b}", "é \u202e", "# a"]))
def test_any_text_round_trips_through_grant_file(tmp_path_factory, text):
    file = GrantFile(tmp_path_factory.mktemp("text") / "remembered.yaml")
    file.update_entries(add=[build_entry(text, text)])
    assert [answer.to_record() for answer in file.read_entries()] == [build_entry(text, text).to_record()]


def test_blank_scope_key_is_rejected(tmp_path):
    (path := tmp_path / "remembered.yaml").write_text("answers:\n  - allow: {tool: Bash, rule: r, command: }\n")
    with pytest.raises(FileError, match=r"remembered.yaml:2: `allow`: one of its keys has no value"):
        GrantFile(path)


def test_concurrent_file_updates_lose_no_entry(file):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: GrantFile(file).update_entries(add=[build_entry(f"tool{n}")]), range(12)))
    assert len(GrantFile(file).read_entries()) == 12
    assert list(file.parent.iterdir()) == [file]


async def test_approver_limited_by_expression_cannot_create_grant(replica, file):
    service = replica(remember_in=file, approvers={"role": "ops", "if": "args.count < 10"})
    waiting_call = request_approval(service, "restart", {"count": 1})
    [request] = await wait_for_requests(service)
    approver = Approver("bob", Identity("bob", ("ops",)))
    with pytest.raises(GrantNotAllowedError):
        await service.submit_response(request.id, approver, is_approved=True, grant_duration="always")
    assert request.scope_description is None
    await service.submit_response(request.id, approver, is_approved=True)
    assert (await waiting_call).is_approved
