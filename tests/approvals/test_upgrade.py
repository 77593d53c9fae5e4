"""Stores and grant files written by release e4566a8 (see capture_fixtures.py) remain usable."""

import asyncio
import gzip
import json
import shutil
import time

import pytest

from callgate.authorization.authorizer import Authorizer
from callgate.authorization.models import AuthorizationRequest
from callgate.authorization.policies import PolicyResolver
from callgate.calls import Identity, ToolCall
from callgate.policy import Context
from callgate.store import open_store
from callgate.store.sqlite_store import SqliteStore
from tests.support.approvals.calls import BOB, OPERATOR, load_policy_text
from tests.support.approvals.capture_fixtures import ARGUMENTS, FIXTURES, POLICY

pytestmark = pytest.mark.anyio
VALKEY_DUMP = json.loads((FIXTURES / "valkey.json").read_text())


def restore_valkey_keys(client, offset_seconds):
    for key, entry in VALKEY_DUMP["keys"].items():
        if "hex" in entry:
            client.set(key, bytes.fromhex(entry["hex"]))
        else:  # The scores are times on the server's clock, which cannot be set back.
            client.zadd(key, {name: float(score) + offset_seconds * 1000 for name, score in entry["scores"].items()})
        client.pexpire(key, entry["ttl_ms"])


@pytest.fixture(params=["sqlite", "valkey"])
async def store(request, tmp_path, monkeypatch):
    """The captured store, with the wall clock set back to the time of its capture."""
    get_real_time = time.time
    offset_seconds = get_real_time() - VALKEY_DUMP["captured_at"]
    monkeypatch.setattr(time, "time", lambda: get_real_time() - offset_seconds)
    if request.param == "sqlite":
        (path := tmp_path / "store.sqlite").write_bytes(gzip.decompress((FIXTURES / "store.sqlite.gz").read_bytes()))
        store = SqliteStore(path, time.time)
    else:
        server = request.getfixturevalue("server")
        restore_valkey_keys(server.client, offset_seconds)
        store = open_store(server.url)
    yield store
    await store.aclose()


@pytest.fixture
async def service(replica, store, tmp_path):
    grant_file = shutil.copy(FIXTURES / "remembered.yaml", tmp_path)
    return replica(keep="8h", timeout="1s", remember_in=grant_file, replicated=not isinstance(store, SqliteStore))


@pytest.fixture
def authorize_call(service, store):
    policy = load_policy_text(POLICY)
    authorizer = Authorizer(PolicyResolver(lambda: policy), store, service)

    async def authorize_call(name):
        log = service.audit.begin_request("request", {}, "session")
        call = ToolCall(name, ARGUMENTS, "id", json.dumps(ARGUMENTS))
        request = AuthorizationRequest(calls=[call], context=Context(Identity("ann")), policy=policy, log=log)
        return (await authorizer.authorize_calls(request)).calls[0]

    return authorize_call


async def test_pending_request_is_listed_joined_and_approved(service, authorize_call):
    [request] = await service.list_pending_requests(OPERATOR)
    assert (request.tool_name, request.arguments, request.is_durable) == ("pending", ARGUMENTS, True)
    assert (await authorize_call("pending")).pending_approval_id == request.id
    await service.submit_response(request.id, BOB, is_approved=True)
    assert (await authorize_call("pending")).approval.status == "approved"


@pytest.mark.parametrize(("status", "reason"), [("approved", "A person approved the call."), ("denied", "No.")])
async def test_unconsumed_response_is_consumed_once(authorize_call, status, reason):
    results = await asyncio.gather(*(authorize_call(status) for _ in range(3)))
    [approval] = [each.approval for each in results if each.approval.approver]
    assert (approval.status, approval.approver, approval.reason) == (status, "bob", reason)


async def test_grants_apply_unless_revoked(service, authorize_call):
    assert {grant.entry.allow.tool for grant in await service.grants.list_grants()} == {
        "session_grant",
        "persistent_grant",
    }
    for name in ("session_grant", "persistent_grant"):
        assert (await authorize_call(name)).approval.status == "remembered"
    assert not (await authorize_call("revoked_grant")).approval.is_approved


@pytest.mark.parametrize("name", ["counted", "summed"])
async def test_rate_limit_counter_is_preserved(authorize_call, name):
    assert [(await authorize_call(name)).decision.verdict == "allow" for _ in range(2)] == [True, False]
