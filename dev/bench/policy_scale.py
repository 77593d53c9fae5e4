"""Measures what large policies, long histories and many pending approvals cost, as ratios within one run."""

import asyncio
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from callgate.demo import mock_responses
from dev.bench import admin, agent_workload, loopback, workload
from dev.bench.load import TIMEOUT_SECONDS, Load, build_request, run_load, send_requests
from dev.bench.loopback import HOST, find_free_port
from dev.bench.peers import Peer, find_program, run_peer
from dev.bench.process import BenchmarkError, start_process
from dev.bench.provider import ResponseScript
from dev.bench.run import BenchmarkRun, MetricKey

CALLGATE = (sys.executable, "-m", "callgate")
CHECK_ARGUMENTS = ("check", "preset:coding-agent", "Bash", '{"command": "git status"}')
RULE_COUNT = 5000
CONDITIONS = {
    "inside": "{path: {inside: /srv/d%d}}",
    "glob": "{path: {path: '/srv/d%d/**/*.{py,js}'}}",
    "cel": "args.amount < %d",
}
RESULT_COUNT = 500
PENDING_COUNT = 2000
IDLE_SECONDS = 10


async def measure_policy_scale(run: BenchmarkRun) -> None:
    for _ in range(run.rounds):
        _measure_check(run)
        _measure_loading(run)
        await _measure_results_rule(run)
    await _measure_pending_approvals(run)


def _measure_command(command: Sequence[str]) -> tuple[float, int]:
    """Returns the CPU seconds of `command` and its peak memory in KB."""
    # A child inherits its parent's peak memory, so a small process starts the command.
    script = (
        "import os, sys; pid = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]); _, status, usage = os.wait4(pid, 0)"
    )
    script += "; print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss); sys.exit(bool(status))"
    result = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True, check=False)
    if result.returncode:
        raise BenchmarkError(f"{command!r} failed:\n{result.stderr[-2000:]}")
    seconds, kilobytes = result.stdout.split()[-2:]
    return float(seconds), int(kilobytes)


def _measure_check(run: BenchmarkRun) -> None:
    """Compares `check` with that of the release whose `callgate` program the variable CALLGATE_BASELINE names."""
    if baseline := find_program("callgate_baseline"):
        seconds, baseline_seconds = (_measure_command([*each, *CHECK_ARGUMENTS])[0] for each in (CALLGATE, [baseline]))
        run.measurements.add(MetricKey("check_ratio"), seconds / baseline_seconds)


def _measure_loading(run: BenchmarkRun) -> None:
    def measure_load(kind: str, rule_count: int) -> tuple[float, int]:
        rules = (f"- allow: tool{index}\n  only_if: {CONDITIONS[kind] % index}\n" for index in range(rule_count))
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "policy.yaml")
            path.write_text("rules:\n" + "".join(rules))
            return _measure_command([*CALLGATE, "test", str(path)])

    rule_count = max(2, round(RULE_COUNT * run.scale))
    costs = {kind: measure_load(kind, rule_count) for kind in CONDITIONS}
    for kind in ("glob", "cel"):
        run.measurements.add(MetricKey(f"load_{kind}_ratio"), costs[kind][0] / costs["inside"][0])
    run.measurements.add(MetricKey("cel_rule_kb"), (costs["cel"][1] - measure_load("cel", 1)[1]) / (rule_count - 1))


async def _measure_results_rule(run: BenchmarkRun) -> None:
    """Compares a turn whose rule searches all earlier results with the same turn under a rule that reads none."""
    result_count = max(1, round(RESULT_COUNT * run.scale))
    rows = "".join(f"- sku: s{row}\n  price: {row}\n  note: plain words here\n" for row in range(20))
    history = [workload.build_message("chat", "user", "Pay the invoice.")]
    for index in range(1, result_count + 1):
        history += agent_workload.build_chat_exchange(f"call_{index}", {}, f"id: {index}\nrows:\n{rows}")
    body = workload.build_request_body("chat", history, ("Read", "pay", "plain"))
    rules = [{"allow": "plain"}, {"allow": "pay", "only_if": "results.exists(r, r.value.id == args.id)"}]
    work = replace(workload.STANDARD_WORKLOAD, body=lambda _: body, policy={"trust": {"Read": "all"}, "rules": rules})
    cpu_seconds = {}
    async with run_peer("callgate", run.provider, work) as peer:
        for tool in ("plain", "pay"):
            work = replace(work, turn=mock_responses.Turn(workload.FIRST_WORD, [(tool, {"id": result_count})]))
            await run_load(run.provider, peer, "chat", Load(1, 1), work)
            cpu_seconds[tool] = (await run_load(run.provider, peer, "chat", Load(1, 10), work)).cpu
    run.measurements.add(MetricKey("results_rule_ratio"), cpu_seconds["pay"] / cpu_seconds["plain"])


async def _measure_pending_approvals(run: BenchmarkRun) -> None:
    """Measures the CPU of a proxy with grants enabled, while its streams only wait for approval."""
    pending_count = max(1, round(PENDING_COUNT * run.scale))
    port, admin_port = find_free_port(), find_free_port()
    config = {
        "listen": f"{HOST}:{port}",
        "policy": "policy.yaml",
        "upstreams": {"bench": {"url": run.provider.url}},
        "audit": {"to": "audit.jsonl"},
        **admin.build_config(admin_port),
        "approvals": {"timeout": None, "remember_in": "grants.yaml", "max_waiting": pending_count},
    }
    policy = {"rules": [{"allow": "shell", "only_if": {"command": {"starts": ["ls"]}}, "otherwise": "ask"}]}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "config.yaml").write_text(json.dumps(config))
        Path(directory, "policy.yaml").write_text(json.dumps(policy))
        async with (
            start_process([*CALLGATE, "serve", "--config", "config.yaml"], Path(directory)) as process,
            asyncio.TaskGroup() as group,
        ):
            await process.wait_until_ready(port, "/readyz")
            peer = Peer("callgate", port, "/bench", process)
            body = workload.build_request_body("chat", [workload.build_message("chat", "user", "Build.")], ["shell"])
            streams = []
            for index in range(pending_count):
                turn = mock_responses.Turn(workload.FIRST_WORD, [("shell", {"command": f"make target{index}"})])
                run.provider.scripts[str(index)] = ResponseScript(mock_responses.build_frames("chat", turn))
                request = build_request(peer, "chat", body, str(index))
                streams.append(group.create_task(_hold_stream(peer, request, delay=index * 0.002)))
            await _wait_until_pending(admin_port, pending_count)
            seconds = IDLE_SECONDS * run.scale
            await asyncio.sleep(seconds)  # The last requests are still being stored when the gauge counts them.
            cpu_before = peer.get_cpu_seconds()
            await asyncio.sleep(seconds)
            run.measurements.add(MetricKey("pending_cpu"), 100 * (peer.get_cpu_seconds() - cpu_before) / seconds)
            for stream in streams:
                stream.cancel()


async def _hold_stream(peer: Peer, request: bytes, delay: float) -> None:
    (response,) = await send_requests(peer, request, delay=delay)
    raise BenchmarkError(f"a stream did not wait for approval (status {response.status}): {response.body[-400:]!r}")


async def _wait_until_pending(admin_port: int, expected_count: int) -> None:
    request = loopback.encode_request("GET", "/metrics", headers=admin.HEADERS)
    async with asyncio.timeout(TIMEOUT_SECONDS), loopback.open_client(admin_port) as client:
        while (
            f"\ncallgate_approvals_waiting {expected_count}.0\n".encode()
            not in (await client.send_request(request)).body
        ):
            await asyncio.sleep(0.2)
