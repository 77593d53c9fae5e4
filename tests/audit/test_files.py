import asyncio
import os
import shutil
import stat
from pathlib import Path

import pytest

from callgate.audit.writing import file_sink, resume, sinks
from callgate.audit_tools.reader import parse_lines
from callgate.audit_tools.sources import RawLine
from callgate.yamlfile import FileError
from tests.support.audit_logs import (
    build_tool_use,
    open_audit_log,
    read_records,
    record_request,
    run_audit_command,
    run_audit_command_json,
    write_log,
)
from tests.support.polling import wait_until

FORMAT_1 = Path(__file__).with_name("format-1")


def list_log_files(path):
    return sorted(path.parent.glob(path.name + "*"))


def test_log_file_has_private_mode_and_one_tree_across_restarts(tmp_path):
    path = write_log(write_log(tmp_path / "new folder" / "audit.jsonl"))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert [len({record[name] for record in read_records(path)}) for name in ("instance", "tree")] == [2, 1]


def test_rotation_preserves_all_lines_and_each_file_verifies(log_path, key_paths):
    for _ in range(2):
        write_log(log_path, [build_tool_use() for _ in range(20)], rotate="4KiB", signing_key=key_paths[0])
    files = list_log_files(log_path)
    assert len(files) > 5
    assert all(stat.S_IMODE(file.stat().st_mode) == 0o600 and file.stat().st_size < 6000 for file in files)
    assert sum(len(read_records(file, "tool_use")) for file in files) == 40
    assert len(run_audit_command_json("verify", "--public-key", key_paths[1], *files)["trees"]) == 1
    assert "which were not given" in run_audit_command("verify", files[3]).stdout
    assert run_audit_command("verify", *files[:2], *files[3:]).stdout.startswith(f"{files[3]}:1: ")


@pytest.mark.parametrize("left", [None, b"", b'{"type":"system","event":"checkpoint","times'])
def test_tree_resumes_after_kill_during_rotation(log_path, left):
    write_log(log_path).rename(f"{log_path}.000001")
    if left is not None:
        log_path.write_bytes(left)
    write_log(log_path)
    assert len(run_audit_command_json("verify", *list_log_files(log_path))["trees"]) == 1


def test_line_truncated_at_any_byte_is_classified_as_torn(log_path):
    line = (
        write_log(log_path, [build_tool_use("é\ud800", {"a": [-1.5, None, "\\u"]})], content="arguments")
        .read_bytes()
        .splitlines()[1]
    )
    starts = [RawLine("log", 1, line[:cut]) for cut in range(1, len(line))]
    assert {each.kind for each in parse_lines(starts)} == {"torn"}


@pytest.mark.parametrize("cut", [1, 100, -2])
def test_torn_last_line_is_reported_and_other_records_are_preserved(log_path, cut):
    lines = write_log(log_path).read_bytes().splitlines(True)
    log_path.write_bytes(b"".join(lines[:3]) + lines[3][:cut])
    for records in (3, 12):
        report = run_audit_command_json("verify", log_path)
        assert (report["torn"], report["records"]) == ([f"{log_path}:4"], records)
        write_log(log_path)
    assert log_path.read_bytes().count(b'"event":"torn_line"') == 1


def test_complete_line_without_newline_is_preserved(log_path):
    log_path.write_bytes(b"\n".join(write_log(log_path).read_bytes().splitlines()[:2]))
    report = run_audit_command_json("verify", write_log(log_path))
    assert (report["torn"], len(read_records(log_path, "tool_use"))) == ([], 4)


def test_restart_reads_only_from_last_checkpoint(log_path, monkeypatch):
    monkeypatch.setattr(sinks, "CHECKPOINT_BYTES", 4000)
    lines = write_log(log_path, [build_tool_use() for _ in range(100)]).read_bytes().splitlines(True)
    log_path.write_bytes(b"".join(lines[:-1]))  # Simulates a kill: drops the final checkpoint.
    hashed, leaf_hash = [], resume.hash_leaf
    monkeypatch.setattr(resume, "hash_leaf", lambda line: hashed.append(line) or leaf_hash(line))
    assert run_audit_command("verify", write_log(log_path)).exit_code == 0
    assert 0 < len(hashed) < 20


def test_edited_line_fails_verification_after_restart(log_path):
    log_path.write_bytes(b"".join(write_log(log_path).read_bytes().splitlines(True)[:-1]).replace(b"call_1", b"call_9"))
    assert run_audit_command_json("verify", write_log(log_path))["line"] == 4


def test_second_writer_is_rejected_before_and_after_rotation(log_path):
    with open_audit_log(log_path, rotate="1KiB") as log:
        for _ in range(4):
            asyncio.run(record_request(log, build_tool_use()))
        with pytest.raises(FileError, match="another process"):
            write_log(log_path)
    assert run_audit_command("verify", *list_log_files(log_path)).exit_code == 0


@pytest.mark.parametrize(
    "remove", [os.remove, lambda path: os.truncate(path, 0), lambda path: path.rename(f"{path}.old")]
)
def test_log_file_is_reopened_after_external_move_or_truncation(log_path, monkeypatch, remove):
    monkeypatch.setattr(file_sink, "FILE_CHECK_INTERVAL_SECONDS", 0)
    with open_audit_log(log_path) as log:
        asyncio.run(log.begin_request("first", {}).record_tool_uses([build_tool_use()]))
        remove(log_path)
        asyncio.run(record_request(log, build_tool_use("later")))
    assert [record["tool_name"] for record in read_records(log_path, "tool_use")] == ["later"]
    assert run_audit_command("verify", log_path).exit_code == 0


@pytest.mark.parametrize("fsync", [True, False])
def test_fsync_precedes_release_when_enabled(log_path, monkeypatch, fsync):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(log_path.read_bytes()))
    with open_audit_log(log_path, fsync=fsync) as log:
        asyncio.run(log.begin_request("req", {}).record_tool_uses([build_tool_use()]))
        assert any(b"tool_use" in content for content in synced) == fsync


def test_idle_log_writes_one_checkpoint_after_interval(log_path):
    with open_audit_log(log_path, checkpoint="10ms"):
        wait_until(lambda: b"checkpoint" in log_path.read_bytes())
    assert [record.get("cause") for record in read_records(log_path)] == [None, "interval", "stop"]


def test_signing_key_does_not_sign_existing_unsigned_lines(log_path, key_paths):
    write_log(log_path)
    write_log(log_path, signing_key=key_paths[0])
    assert run_audit_command("verify", "--public-key", key_paths[1], log_path).exit_code == 0
    assert len(run_audit_command_json("verify", *list_log_files(log_path))["trees"]) == 2


def test_startup_errors_include_file_path(log_path, key_paths):
    with pytest.raises(FileError, match="cannot write the audit log: Is a directory"):
        write_log(log_path.parent)
    with pytest.raises(FileError, match=r"signing\.key\.pub: expected an unencrypted Ed25519 private key"):
        write_log(log_path, signing_key=key_paths[1])


def test_format_1_log_verifies_and_resumes(log_path):
    assert (
        run_audit_command_json("verify", "--public-key", FORMAT_1 / "signing.pub", FORMAT_1 / "audit.log")["records"]
        == 14
    )
    assert len(run_audit_command("tail", FORMAT_1 / "audit.log").stdout.splitlines()) == 14
    shutil.copy(FORMAT_1 / "audit.log", log_path)
    assert len(run_audit_command_json("verify", write_log(log_path))["trees"]) == 1
