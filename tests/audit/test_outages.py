"""Audit log behaviour when a sink fails or blocks."""

import asyncio
import contextlib
import errno
import os
import threading
import time

import pytest

from callgate.audit import AuditUnavailableError
from callgate.audit import log as log_module
from callgate.audit.writing import writer
from callgate.audit.writing.serializer import RecordSerializer
from tests.support.audit_logs import (
    STATS,
    build_tool_use,
    open_audit_log,
    read_records,
    record_request,
    run_audit_command,
    run_audit_command_json,
)
from tests.support.polling import wait_until


@pytest.fixture
def limited_disk(log_path, monkeypatch):
    """Simulates a full disk: writes fail after `room` more bytes, and succeed again when `room` is None."""

    def write_with_quota(fd, data, write=os.write):
        if write_with_quota.room is None or not os.path.samestat(os.fstat(fd), log_path.stat()):
            return write(fd, data)
        if write_with_quota.room == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        written = write(fd, data[: write_with_quota.room])
        write_with_quota.room -= written
        return written

    write_with_quota.room = None
    monkeypatch.setattr(os, "write", write_with_quota)
    return write_with_quota


class BlockedPipe:
    """A full named pipe that has no reader until `start_draining` is called."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path, self.fd, self.data = path, os.open(path, os.O_RDONLY | os.O_NONBLOCK), b""
        with path.open("wb", buffering=0) as filler:
            os.set_blocking(filler.fileno(), False)
            while filler.write(b"\n" * 4096):
                pass
        self._reader = threading.Thread(target=self._read_until_eof, daemon=True)

    def _read_until_eof(self):
        os.set_blocking(self.fd, True)
        with os.fdopen(self.fd, "rb") as pipe:
            self.data = pipe.read().lstrip(b"\n")

    def start_draining(self):
        self._reader.start()

    def save_output(self, path):
        self._reader.join()
        path.write_bytes(self.data)
        return path


@pytest.fixture
def pipe(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "WRITE_TIMEOUT_SECONDS", 0.3)
    return BlockedPipe(tmp_path / "pipe")


async def assert_write_rejected(log, request="late"):
    request_log = log.begin_request(request, {})
    with pytest.raises(AuditUnavailableError):
        await request_log.record_tool_uses([build_tool_use(request)])
    request_log.record_error("audit_unavailable", "Try again.", True, {}, None, STATS)


def list_released_flags(path):
    return {name: row["released"] for name, row in run_audit_command_json("tail", "--summary", path)["tools"].items()}


@pytest.mark.parametrize("room", [0, 1, 100])
def test_full_disk_withholds_calls_and_log_verifies_after_recovery(log_path, limited_disk, room):
    with open_audit_log(log_path) as log:
        asyncio.run(log.begin_request("first", {}).record_tool_uses([build_tool_use("first")]))
        limited_disk.room = room
        asyncio.run(assert_write_rejected(log))
        assert not log.is_healthy
        asyncio.run(assert_write_rejected(log, "meanwhile"))
        limited_disk.room = None
        wait_until(lambda: log.is_healthy)
        asyncio.run(record_request(log, build_tool_use("after")))
    assert run_audit_command_json("verify", log_path)["torn"] == []
    assert [(error["released"], error["withheld"]) for error in read_records(log_path, "error")] == [(False, [0])] * 2
    assert list_released_flags(log_path) == {"first": 1, "late": 0, "meanwhile": 0, "after": 1}


def test_failing_sink_withholds_calls_while_other_sink_records(log_path, limited_disk, tmp_path):
    other = tmp_path / "other.jsonl"
    with open_audit_log([log_path, other]) as log:
        limited_disk.room = 0
        asyncio.run(assert_write_rejected(log))
        wait_until(lambda: b"audit_unavailable" in other.read_bytes())
    assert list_released_flags(other) == {"late": 0}
    assert run_audit_command("verify", other).exit_code == 0


def test_blocked_pipe_withholds_calls_without_blocking_event_loop(pipe, log_path):
    async def count_ticks_while_blocked(log):
        waiting, ticks = asyncio.ensure_future(assert_write_rejected(log)), 0
        while not waiting.done():
            ticks += 1
            await asyncio.sleep(0)
        await waiting
        return ticks

    with open_audit_log(pipe.path) as log:
        assert asyncio.run(count_ticks_while_blocked(log)) > 10
        wait_until(lambda: not log.is_healthy)
        pipe.start_draining()
        wait_until(lambda: log.is_healthy)
    assert read_records(pipe.save_output(log_path), "tool_use")[0]["released"], "it landed late"
    assert list_released_flags(log_path) == {"late": 0}
    assert run_audit_command("verify", log_path).exit_code == 0


@pytest.mark.parametrize("size", [1, 100_000], ids=["while it is written", "while it is prepared"])
def test_cancelled_request_records_call_as_not_released(log_path, size):
    async def cancel_request(log):
        request_log = log.begin_request("req", {})
        await request_log.record_tool_uses([build_tool_use("hosted:web_search")])
        waiting = asyncio.ensure_future(
            request_log.record_tool_uses([build_tool_use("late", {"text": "x" * size, "password": "hunter22"})])
        )
        await asyncio.sleep(0)
        waiting.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await waiting
        request_log.record_error("client_closed", "Gone.", False, {}, None, STATS)

    heard = []
    with open_audit_log(log_path, content="arguments") as log:
        log.subscribe_records(heard.append)
        asyncio.run(cancel_request(log))
    assert list_released_flags(log_path) == {"hosted:web_search": 1, "late": 0}
    assert [record["released"] for record in heard if record["type"] == "tool_use"] == [True, False]
    assert [record["type"] for record in read_records(log_path) if "request_id" in record] == [
        "tool_use",
        "tool_use",
        "error",
    ]
    assert "hunter22" not in repr(heard) + log_path.read_text()


def test_full_queue_retains_final_records_and_counts_dropped_records(pipe, log_path, monkeypatch):
    monkeypatch.setattr(writer, "QUEUE_BYTES", 4000)
    with open_audit_log(pipe.path) as log:
        for number in range(100):
            request_log = log.begin_request(f"req{number}", {})
            request_log.record_partial_call(0, 1)
            request_log.record_done("stop", STATS)
        assert not log.is_healthy
        pipe.start_draining()
    lost = run_audit_command_json("verify", pipe.save_output(log_path))["lost"]
    assert (len(read_records(log_path, "done")), len(read_records(log_path, "partial")) + lost) == (100, 100)
    assert lost > 90


def test_closed_pipe_withholds_calls(pipe):
    with open_audit_log(pipe.path) as log:
        os.close(pipe.fd)
        asyncio.run(assert_write_rejected(log))
        wait_until(lambda: not log.is_healthy)


def test_shutdown_does_not_wait_for_a_blocked_pipe(pipe, monkeypatch):
    monkeypatch.setattr(log_module, "CLOSE_TIMEOUT_SECONDS", 0.05)
    began = time.monotonic()
    with open_audit_log(pipe.path):
        pass
    assert time.monotonic() - began < 5
    pipe.start_draining()


def test_serialization_time_does_not_count_toward_write_timeout(log_path, monkeypatch):
    def serialize_slowly(recorder, record, finish=RecordSerializer.serialize_record):
        time.sleep(0.6 * (record["type"] == "tool_use"))
        return finish(recorder, record)

    monkeypatch.setattr(writer, "WRITE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(RecordSerializer, "serialize_record", serialize_slowly)
    with open_audit_log(log_path) as log:
        asyncio.run(record_request(log, build_tool_use("large", {"text": "x" * 100_000})))
    assert list_released_flags(log_path) == {"large": 1}
