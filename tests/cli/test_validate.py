import socket

import pytest

from tests.support.policy.harness import run_cli

LOOKUP_POLICY = "lookups: {get_a: {service: shop, get: /a}}\nrules: [{allow: a, if: get_a() == 1}]"


@pytest.fixture
def run_validate(tmp_path, monkeypatch):
    def run_command(config, policy="version: 1"):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "config.yaml").write_text(f"policy: policy.yaml\n{config}")
        (tmp_path / "policy.yaml").write_text(policy)
        return run_cli("validate", "--config", "config.yaml")

    return run_command


def test_valid_config_passes_without_binding_port_or_creating_files(run_validate, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = run_validate(f"listen: 127.0.0.1:{server.getsockname()[1]}\naudit: {{to: a.jsonl}}", "mode: watch")
    assert (result.exit_code, "watch mode" in result.stdout) == (0, True)
    assert {path.name for path in tmp_path.iterdir()} == {"config.yaml", "policy.yaml"}


@pytest.mark.parametrize(
    ("config", "policy", "expected"),
    [
        ("lisen: x", "version: 1", "config.yaml:2"),
        ("", "tests: [{call: a, expect: allow}]", "policy.yaml:1: test failed"),
        ("", LOOKUP_POLICY, "shop"),
        ("audit: {signing_key: policy.yaml}", "version: 1", "policy.yaml"),
        ("upstreams: {a: {url: 'https://127.0.0.1:1', ca_file: policy.yaml}}", "version: 1", "PEM certificates"),
    ],
)
def test_invalid_config_exits_with_cause(run_validate, config, policy, expected):
    result = run_validate(config, policy)
    assert result.exit_code == 2
    assert expected in result.stderr
