"""Helpers that write audit logs and run the audit commands."""

import asyncio
import contextlib
import json

from typer.testing import CliRunner

from callgate.audit import AuditLog, Stats, ToolUse
from callgate.calls import ToolCall
from callgate.cli.audit import command
from callgate.config.audit import Audit
from tests.support.proxy import CALLGATE

COMMAND = [*CALLGATE, "audit"]
STATS = Stats(12.5)


def build_tool_use(name="read", arguments=None, verdict="allow", *, released=None, rules=("reads",), **overrides):
    arguments = {"path": "/srv/app/a.txt"} if arguments is None else arguments
    call = ToolCall(name, arguments, overrides.pop("id", "call_1"), json.dumps(arguments))
    released = verdict == "allow" if released is None else released
    fields = {"verdict": verdict, "released": released, "rules": list(rules), "reason": "A reason."}
    return ToolUse(call, fields | {"policy": "abc", "mode": "enforce"} | overrides)


@contextlib.contextmanager
def open_audit_log(to, prices=None, **settings):
    log = AuditLog(Audit(to=to, **settings), prices or {})
    log.record_system_event("start")
    try:
        yield log
    finally:
        log.close()


async def record_request(log, *uses, request="req", headers=None, identity=None):
    request_log = log.begin_request(request, headers or {})
    request_log.set_caller(identity)
    await request_log.record_tool_uses(uses)
    request_log.record_done("tool_calls", STATS)


def write_log(to, uses=None, *, identity=None, **settings):
    """Writes the log of one process run, with one request per tool use."""

    async def record_requests(log):
        for number, each in enumerate(uses or [build_tool_use(id=f"call_{n}") for n in range(3)]):
            await record_request(log, each, request=f"req{number}", identity=identity)

    with open_audit_log(to, **settings) as log:
        asyncio.run(record_requests(log))
    return to


def read_records(path, kind=None):
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    return [record for record in records if kind in (None, record["type"])]


def run_audit_command(*arguments):
    return CliRunner().invoke(command, [str(word) for word in arguments], catch_exceptions=False)


def run_audit_command_json(*arguments):
    return json.loads(run_audit_command(*arguments, "--json").stdout)
