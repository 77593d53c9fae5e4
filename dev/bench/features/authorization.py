"""Measures what lookups, stored responses and many agents add to a standard turn."""

import asyncio
import contextlib
import json
from dataclasses import replace

from callgate.config.identity import compute_key_digest
from callgate.demo import mock_responses
from dev.bench import admin, loopback, workload
from dev.bench.features.comparison import REQUEST_COUNT, record_comparison
from dev.bench.load import Load, build_request, run_load, send_requests, verify_responses, warm_up
from dev.bench.peers import Peer, run_peer
from dev.bench.provider import SCRIPT_HEADER, ResponseScript
from dev.bench.run import BenchmarkRun
from dev.bench.workload import STANDARD_WORKLOAD, Workload

AGENT_COUNTS = (1, 100, 1000)


async def _measure_turn_ms(run: BenchmarkRun, peer: Peer, work: Workload = STANDARD_WORKLOAD) -> float:
    await warm_up(run.provider, peer, "chat", work)
    return (await run_load(run.provider, peer, "chat", Load(1, run.scale_count(REQUEST_COUNT)), work)).cpu_ms_per_turn


async def measure_lookups(run: BenchmarkRun) -> None:
    rule = {"allow": "get_weather", "only_if": "get_city(args.city).is_served"}
    policy = {"lookups": {"get_city": {"service": "cities", "get": "/cities/{name}"}}, "rules": [rule]}
    services = {"cities": {"url": run.provider.url, "headers": {SCRIPT_HEADER: "lookup-record"}}}
    work = replace(STANDARD_WORKLOAD, policy=policy, config={"services": services})
    async with run_peer("callgate", run.provider) as reference, run_peer("callgate", run.provider, work) as peer:
        for kilobytes in (1, 10) * run.rounds:
            record = {"is_served": True, "stations": [{"id": 1000, "name": "A weather station"}] * 23 * kilobytes}
            run.provider.scripts["lookup-record"] = ResponseScript.from_json(record)
            costs = [await _measure_turn_ms(run, each) for each in (peer, reference)]
            record_comparison(run, "lookup", f"{kilobytes} KB record", *costs)


async def measure_stored_responses(run: BenchmarkRun) -> None:
    admin_port = loopback.find_free_port()
    policy = workload.POLICY | {"rules": [{"allow": "get_weather"}, {"ask": "tool_0"}]}
    config = admin.build_config(admin_port) | {"approvals": {"timeout": "100ms", "keep": "1h"}}
    async with (
        run_peer("callgate", run.provider, replace(STANDARD_WORKLOAD, policy=policy)) as reference,
        run_peer("callgate", run.provider, replace(STANDARD_WORKLOAD, policy=policy, config=config)) as peer,
    ):
        for factor in (1, 10) * run.rounds:
            work = _enlarge_workload(factor)
            size = f"{workload.REQUEST_BYTES * factor // 1000} KB request, {100 * factor:,} events"
            cost_ms, reference_ms = [await _measure_turn_ms(run, each, work) for each in (peer, reference)]
            record_comparison(run, "keep", size, cost_ms, reference_ms)
            cost_ms = await _measure_replay_ms(run, peer, admin_port, work)
            record_comparison(run, "stored_response", size, cost_ms, reference_ms)


def _enlarge_workload(factor: int) -> Workload:
    return replace(
        STANDARD_WORKLOAD,
        body=lambda api: workload.build_body(api, workload.REQUEST_BYTES * factor),
        turn=replace(workload.TURN, text=workload.TURN.text * factor),
    )


async def _measure_replay_ms(run: BenchmarkRun, peer: Peer, admin_port: int, work: Workload) -> float:
    """Returns the CPU milliseconds of a retry that gets its stored response, after the call in it was approved."""
    turn = replace(work.turn, calls=[("tool_0", work.turn.calls[0][1])])
    run.provider.scripts["main"] = ResponseScript(mock_responses.build_frames("chat", turn))
    requests = [
        build_request(replace(peer, headers={"x-callgate-session": str(index)}), "chat", work.body("chat"))
        for index in range(run.scale_count(REQUEST_COUNT // 2))
    ]
    await asyncio.gather(*(send_requests(peer, request) for request in requests))
    for approval in (await admin.call_api(admin_port, "/api/approvals"))["approvals"]:
        await admin.call_api(admin_port, f"/api/approvals/{approval['id']}/approve", {"approver": "bench"})
    # A retry that reaches the provider now gets a response that fails the verification.
    run.provider.scripts["main"] = ResponseScript(mock_responses.build_frames("chat", workload.TEXT_ONLY))
    cpu_before = peer.get_cpu_seconds()
    async with loopback.open_client(peer.port) as client:
        responses = [await client.send_request(request) for request in requests]
    cpu_seconds = peer.get_cpu_seconds() - cpu_before
    verify_responses(peer, "chat", turn, responses)
    return cpu_seconds / len(requests) * 1e3


async def measure_agents(run: BenchmarkRun) -> None:
    async with contextlib.AsyncExitStack() as stack:
        peers = {}
        for count in sorted(set(map(run.scale_count, AGENT_COUNTS))):
            peer = await stack.enter_async_context(run_peer("callgate", run.provider, _build_agents_workload(count)))
            peers[count] = replace(peer, headers={"x-callgate-key": f"key-{count - 1}"})
        for _ in range(run.rounds):
            costs = {count: await _measure_turn_ms(run, peer) for count, peer in peers.items()}
            for count in list(peers)[1:]:
                record_comparison(run, "agents_turn", f"{count:,} agents", costs[count], costs[1])
        for count in list(peers)[1:]:
            start_ms = [peers[each].start_seconds * 1e3 for each in (count, 1)]
            record_comparison(run, "agents_start", f"{count:,} agents", *start_ms)


def _build_agents_workload(agent_count: int) -> Workload:
    """Gives each agent a key and a policy file. Half match by expression. The top-level policy denies every call."""
    agents, keys, files = {}, [], {}
    for index in range(agent_count):
        name = f"agent{index}"
        selector = {"if": f'caller.claims.team == "{name}"'} if index % 2 else {"who": {"user": name}}
        agents[name] = {**selector, "policy": f"{name}.yaml"}
        keys.append({"sha256": compute_key_digest(f"key-{index}"), "user": name, "claims": {"team": name}})
        files[f"{name}.yaml"] = json.dumps(workload.POLICY)
    config = {"agents": agents, "identity": {"keys": keys}}
    return replace(STANDARD_WORKLOAD, policy={"version": 1}, config=config, files=files)
