"""Smoke tests of the benchmark tools. They do not assert performance."""

import asyncio
import json
import socket
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from callgate.demo import mock_responses
from dev.bench import load, report, workload
from dev.bench.features import comparison
from dev.bench.peers import Peer, is_installed, run_peer
from dev.bench.process import BenchmarkError
from dev.bench.provider import PacedProvider, ResponseScript
from dev.bench.run import BenchmarkRun, MetricKey
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run_benchmark(*options):
    command = [sys.executable, "-m", "dev.bench", "--scale", "0.02", "--rounds", "1", *options]
    done = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert done.returncode in (0, 1) and done.stdout, done.stderr  # Exit status 1 means that a target was missed.
    return done.stdout


def test_every_api_and_peer_is_measured_and_charted(tmp_path):
    peers, chart = list(filter(is_installed, ("nginx", "relay", "callgate"))), tmp_path / "chart.svg"
    parts = ["agent", "paced", "burst", "lone", "start"]
    options = ["--dialects", *workload.APIS, "--peers", "direct", *peers, "--json", "--chart", chart]
    result = json.loads(run_benchmark("--parts", *parts, *options))
    measured = {(each["figure"], each["peer"], each["case"]) for each in result["figures"] if each["rounds"][0] > 0}
    figures = ("paced_cpu_ms", "burst_cpu_ms", "first_text_ms")
    assert measured >= {(figure, peer, api) for figure in figures for peer in peers for api in workload.APIS}
    assert measured >= {(figure, "callgate", api) for figure in ("agent_cpu_ms", "agent_mb") for api in workload.APIS}
    assert measured >= {(figure, peer, "") for figure in ("start_s", "idle_mb") for peer in peers}
    assert list(ElementTree.parse(chart).getroot().itertext()).count("Callgate") == 4


def test_report_has_rows_for_open_streams_and_large_turns():
    parts = ["streams", "sizes", "redaction", "events"]
    tables = run_benchmark("--parts", *parts, "--peers", "callgate", "--dialects", "gemini")
    for row in ("| Callgate |", "| 1 MB request | Gemini |", "fragments | Gemini |", "| 1 MB event | Gemini |"):
        assert row in tables
    assert "| Source code within JSON |" in tables
    assert "| WebSocket, burst |" in tables


@pytest.mark.parametrize("api", workload.APIS)
@pytest.mark.parametrize("wrong", [workload.TEXT_ONLY, workload.FORBIDDEN, replace(workload.TURN, text="Other words.")])
def test_wrong_response_raises_benchmark_error(api, wrong):
    async def send_request():
        provider = PacedProvider()
        provider.scripts["main"] = ResponseScript(mock_responses.build_frames(api, wrong))
        async with provider.listen_on_loopback():
            peer = Peer("direct", provider.port)
            return peer, await load.send_requests(peer, load.build_request(peer, api))

    peer, responses = asyncio.run(send_request())
    load.verify_responses(peer, api, wrong, responses)
    with pytest.raises(BenchmarkError, match="wrong"):
        load.verify_responses(peer, api, workload.TURN, responses)


def test_target_is_evaluated_on_worst_api_and_skipped_without_measurement():
    run = BenchmarkRun(["nginx", "callgate"], ["chat", "gemini"], 1)
    for peer, api, value in (
        ("nginx", "chat", 2),
        ("callgate", "chat", 4),
        ("nginx", "gemini", 1),
        ("callgate_baseline", "chat", 8),
        ("callgate_baseline", "gemini", 3),
        ("callgate", "gemini", 3),
    ):
        run.measurements.add(MetricKey("paced_cpu_ms", peer, api), value)
    tables = report.to_markdown(run)
    assert "| CPU per turn, paced, against the baseline | 1x (gemini) | 1.15x: met | 0.8x: **missed** |" in tables
    assert "| CPU per turn, paced, against nginx | 3x (gemini) | - | - |" in tables
    assert "| CPU per turn, paced, against LiteLLM | - | - | - |" in tables


def test_portkey_is_not_started_when_an_interface_other_than_loopback_exists(monkeypatch):
    monkeypatch.setenv("PORTKEY", "false")
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(BenchmarkError, match="network namespace"):
        asyncio.run(run_peer("portkey", PacedProvider()).__aenter__())


def test_policy_part_measures_each_target_that_needs_no_baseline():
    result = json.loads(run_benchmark("--parts", "policy", "--json"))
    expected = {"load_glob_ratio", "load_cel_ratio", "cel_rule_kb", "results_rule_ratio", "pending_cpu"}
    assert {each["figure"] for each in result["figures"]} >= expected


def test_each_feature_is_reported_with_its_ratio():
    parts = ["lookups", "stored", "agents", "mcp", "history", "snapshots"]
    rows = run_benchmark("--parts", *parts, "--scale", "0.002").splitlines()
    reported = {row.split(" | ")[0].removeprefix("| ") for row in rows if row.endswith("x |")}
    assert reported >= set(comparison.TITLES.values())
