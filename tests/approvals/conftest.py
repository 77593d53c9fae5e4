import itertools
import json

import pytest

from callgate.approvals import ApprovalService, monitor, waiter
from callgate.approvals.grants import service as grant_service
from callgate.audit import AuditLog
from callgate.config.admin import Approvals
from callgate.config.audit import Audit
from callgate.store import open_store
from tests.support.approvals.calls import TOKEN
from tests.support.valkey_server import server  # noqa: F401


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(monitor, "RENEW_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(monitor, "RESYNC_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(waiter, "RETRY_SECONDS", 0.005)
    monkeypatch.setattr(grant_service, "SYNC_INTERVAL_SECONDS", 0.02)


@pytest.fixture
def store():
    return open_store("memory")


@pytest.fixture
async def replica(store, tmp_path):
    """`replica(**settings)` starts an approval service. All of a test's replicas share `store`."""
    services = []
    numbers = itertools.count()

    def start_replica(store=store, token=TOKEN, replicated=False, **settings):
        file = tmp_path / f"audit-{next(numbers)}.jsonl"
        audit = AuditLog(Audit(to=str(file)))
        options = {"token": token, "console_url": "http://127.0.0.1:8485", "replicated": replicated}
        service = ApprovalService(Approvals(**settings), store, audit, **options)
        service.audit = audit
        service.read_records = lambda kind: [
            record for record in map(json.loads, file.read_text().splitlines()) if record["type"] == kind
        ]
        service.start_tasks()
        services.append(service)
        return service

    yield start_replica
    for service in services:
        await service.aclose()
        service.audit.close()
