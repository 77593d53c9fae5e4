"""The conformance suite against the Python SDK's reference server, directly and through Callgate. Start with ./run."""

import json
import re
import subprocess

import pytest

from dev.interop.mcp.servers import PROGRAMS, run_reference_server


def run_suite(url, version, output_directory):
    """Returns the id, status and error of the checks of each scenario that applies to protocol `version`."""
    options = ["--url", url, "--suite", "all", "--spec-version", version, "--output-dir", output_directory]
    subprocess.run([PROGRAMS / "conformance", "server", *options], stdout=subprocess.DEVNULL)
    return {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name): [
            (check["id"], check["status"], check.get("errorMessage"))
            for check in json.loads(path.read_text())
            if check["status"] != "INFO"
        ]
        for path in output_directory.glob("*/checks.json")
    }


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("version", "scenario_count"), [("2026-07-28", 40), ("2025-11-25", 33)])
def test_each_check_passes_directly_and_through_callgate(version, scenario_count, module_proxy_factory, tmp_path):
    with run_reference_server() as url:
        expected = run_suite(url, version, tmp_path / "direct")
    assert len(expected) == scenario_count
    assert {status for checks in expected.values() for _, status, _ in checks} == {"SUCCESS"}
    with run_reference_server() as url:
        upstreams = {"reference": {"protocol": "mcp", "url": url}}
        proxy = module_proxy_factory("{version: 1, rules: [{allow: '*'}]}", upstreams=upstreams)
        assert run_suite(f"{proxy.url}/reference", version, tmp_path / "relayed") == expected
