"""Benchmarks the audit commands on a large log, and the hash chain's CPU time per turn."""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from callgate.audit.integrity.chain import HashChain
from callgate.audit.integrity.merkle import MerkleTree
from callgate.audit.writing.serializer import RecordSerializer
from callgate.config.audit import Audit
from dev.bench.process import MB

TURNS_PER_SESSION = 50
POLICY = """
version: 1
rules:
  - {allow: read_file, only_if: {path: {inside: /srv/app}}}
  - {allow: fetch, only_if: {url: {host: "*.example"}}}
  - {allow: bash, only_if: {command: {runs: [git log]}}}
  - {allow: refund, only_if: {amount: {at_most: 100}}, limit: 1000000/hour}
"""


def build_call(number: int) -> tuple[str, dict[str, object]]:
    """Returns a tool name and arguments that are unique to `number`, to avoid cache hits."""
    return (
        ("read_file", {"path": f"/srv/app/part{number % 997}/file{number}.py"}),
        ("fetch", {"url": f"https://host{number % 7}.example/page/{number}"}),
        ("refund", {"order": f"order-{number}", "amount": number % 100}),
        ("bash", {"command": f"git log -n {number}"}),
    )[number % 4]


def build_session_id(turn_index: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(turn_index // TURNS_PER_SESSION)))


def build_turn_records(recorder: RecordSerializer, number: int) -> list[dict[str, object]]:
    name, arguments = build_call(number)
    request = {"request_id": f"request{number}", "user": f"user{number % 50}", "session_id": build_session_id(number)}
    decision = {"verdict": "allow", "released": True, "rules": ["all"], "reason": "Allowed.", "policy": "0" * 64}
    content = {"argument_names": list(arguments), "arguments_sha256": json.dumps(arguments), "input": arguments}
    stats = {"duration_ms": 812.4, "ttft_ms": 301.2, "input_tokens": 1200, "output_tokens": 80}
    return [
        recorder.create_record("tool_use", **request, index=0, tool_name=name, **decision, mode="enforce", **content),
        recorder.create_record("done", **request, upstream="openai", api="chat", model="model", stats=stats),
    ]


def write_log(path: Path, records: int) -> None:
    recorder = RecordSerializer(Audit())
    chain = HashChain(recorder.instance)
    with path.open("wb") as file:
        for number in range(records // 2):
            file.writelines(
                chain.append_record(recorder.serialize_body(record)) for record in build_turn_records(recorder, number)
            )


def measure_command(*arguments: str | Path) -> dict[str, float]:
    started_at = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "callgate", "audit", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"callgate audit {arguments[0]} exited with {process.returncode}")
    return {"seconds": time.perf_counter() - started_at, "peak_mb": usage.ru_maxrss * 1024 / MB}


def measure_commands(records: int) -> dict[str, dict[str, float]]:
    """Returns the duration and peak RSS of each audit command on a log of `records` records."""
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "audit.jsonl")
        policy = Path(directory, "policy.yaml")
        write_log(log, records)
        policy.write_text(POLICY)
        return {
            "verify": measure_command("verify", log),
            "replay": measure_command("replay", "--policy", policy, log),
            "learn": measure_command("learn", log),
        }


def measure_hashing_microseconds(turns: int) -> float:
    """Returns the CPU time that the hash chain adds to a two-record turn, in a log of a million records."""
    recorder = RecordSerializer(Audit())
    bodies = [recorder.serialize_body(record) for record in build_turn_records(recorder, 0)] * turns
    size = 1_000_000
    chain = HashChain(recorder.instance, MerkleTree(size, [bytes(32)] * size.bit_count()))
    started_at = time.process_time()
    for body in bodies:
        chain.append_record(body)
    return (time.process_time() - started_at) / turns * 1e6
