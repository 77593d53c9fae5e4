"""Measures authorization at the tool (MCP, AuthZEN and receipts) against an unstreamed Chat turn of the same size."""

import asyncio
import contextlib
import json
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Json, Turn
from callgate.demo.mock_responses.base import dump_compact
from dev.bench import agent_workload, loopback, workload
from dev.bench.features.comparison import REQUEST_COUNT, measure_cpu_ms, record_comparison
from dev.bench.load import TIMEOUT_SECONDS, build_request
from dev.bench.peers import Peer, run_peer
from dev.bench.process import BenchmarkError, build_environment, get_process_cpu_seconds
from dev.bench.provider import ResponseScript
from dev.bench.run import BenchmarkRun
from dev.bench.workload import STANDARD_WORKLOAD

TOOL = "get_weather"
ARGUMENT_BYTES = 200
RESULT_BYTES = 4000
RESULT_LINE = "Rain in the morning, 12 degrees.\n"
MCP_HEADERS = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-11-25"}
# Responds to each call with the result in the file that its argument names.
STDIO_SERVER = """
import json, pathlib, sys
for line in sys.stdin:
    result = json.loads(pathlib.Path(sys.argv[1]).read_bytes())
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}), flush=True)
"""


async def measure_execution(run: BenchmarkRun) -> None:
    upstreams = {"bench": {"url": run.provider.url}, "tools": {"url": run.provider.url, "protocol": "mcp"}}
    work = replace(STANDARD_WORKLOAD, config={"upstreams": upstreams, "evaluation": True})
    async with (
        run_peer("callgate", run.provider) as reference,
        run_peer("callgate", run.provider, work) as peer,
        _run_stdio_relay() as (relay, result_file),
    ):
        for round_index, factor in enumerate((1, *(1, 10) * run.rounds)):
            calls = [
                {"city": "Oslo", "note": f"{round_index} {index}".ljust(ARGUMENT_BYTES * factor, "x")}
                for index in range(run.scale_count(REQUEST_COUNT))
            ]
            text = RESULT_LINE * (RESULT_BYTES * factor // len(RESULT_LINE))
            result = {"content": [{"type": "text", "text": text}]}
            result_file.write_text(json.dumps(result))
            reference_ms = await _measure_chat_ms(run, reference, calls, text)
            # In this order, only `receipt_use` finds receipts.
            costs = {
                "mcp_http": await _measure_http_ms(run, peer, calls, result),
                "mcp_stdio": await _measure_stdio_ms(relay, calls),
                "evaluation": await _measure_evaluation_ms(peer, calls),
                "receipt_issue": await _measure_chat_ms(run, peer, calls, text),
                "receipt_use": await _measure_evaluation_ms(peer, calls),
            }
            for feature, cost_ms in costs.items() if round_index else ():  # The first round is the warm-up.
                record_comparison(run, feature, f"{RESULT_BYTES * factor // 1000} KB result", cost_ms, reference_ms)


async def _measure_chat_ms(run: BenchmarkRun, peer: Peer, calls: Sequence[Json], result_text: str) -> float:
    history = [workload.build_message("chat", "user", "Go"), *agent_workload.build_chat_exchange("0", {}, result_text)]
    body = dump_compact({"model": "chat", "messages": history})
    for index, arguments in enumerate(calls):
        response = mock_responses.build_body("chat", Turn(calls=[(TOOL, arguments)]))
        run.provider.scripts[str(index)] = ResponseScript.from_json(response)
    requests = [build_request(peer, "chat", body, str(index)) for index in range(len(calls))]
    return await measure_cpu_ms(peer, requests, b'"arguments"')


def _encode_call(request_id: int, arguments: Json) -> bytes:
    params = {"name": TOOL, "arguments": arguments}
    return dump_compact({"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params})


async def _measure_http_ms(run: BenchmarkRun, peer: Peer, calls: Sequence[Json], result: Json) -> float:
    run.provider.scripts["main"] = ResponseScript.from_json({"jsonrpc": "2.0", "id": 1, "result": result})
    requests = [loopback.encode_request("POST", "/tools", _encode_call(1, each), MCP_HEADERS) for each in calls]
    return await measure_cpu_ms(peer, requests, RESULT_LINE.strip().encode())


async def _measure_evaluation_ms(peer: Peer, calls: Sequence[Json]) -> float:
    common = {"subject": {"type": "user", "id": "bench"}, "action": {"name": "tools/call"}}
    bodies = (common | {"resource": {"type": "tool", "id": TOOL, "properties": {"arguments": each}}} for each in calls)
    requests = [loopback.encode_request("POST", "/access/v1/evaluation", dump_compact(body)) for body in bodies]
    return await measure_cpu_ms(peer, requests, b'"decision":true')


@contextlib.asynccontextmanager
async def _run_stdio_relay() -> AsyncIterator[tuple[asyncio.subprocess.Process, Path]]:
    """Yields `callgate mcp`, and the file from which its server reads each result."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "policy.yaml").write_text(json.dumps(workload.POLICY))
        Path(directory, "config.yaml").write_text(json.dumps({"policy": "policy.yaml", "audit": {"to": "audit.jsonl"}}))
        relay = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "callgate", "mcp", "--config", "config.yaml"),
            *("--", sys.executable, "-c", STDIO_SERVER, "result.json"),
            cwd=directory,
            env=build_environment(Path(directory)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            yield relay, Path(directory, "result.json")
        finally:
            await relay.communicate(b"")


async def _measure_stdio_ms(relay: asyncio.subprocess.Process, calls: Sequence[Json]) -> float:
    """Returns the CPU milliseconds of `relay` per call, without those of its server."""
    assert relay.stdin and relay.stdout
    cpu_before = get_process_cpu_seconds(relay.pid)
    async with asyncio.timeout(TIMEOUT_SECONDS):
        for index, arguments in enumerate(calls):
            relay.stdin.write(_encode_call(index, arguments) + b"\n")
            if RESULT_LINE.strip().encode() not in (line := await relay.stdout.readline()):
                raise BenchmarkError(f"`callgate mcp` gave a wrong response: {line[-400:]!r}")
    return (get_process_cpu_seconds(relay.pid) - cpu_before) / len(calls) * 1e3
