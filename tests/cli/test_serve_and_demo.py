import json
import socket
import subprocess

import pytest

from callgate import __version__
from tests.support.proxy import APIS, CALLGATE, build_clean_environment


def run_callgate(*arguments, cwd=None):
    return subprocess.run(
        [*CALLGATE, *arguments], capture_output=True, text=True, env=build_clean_environment(), cwd=cwd, timeout=60
    )


def test_version_flag_prints_package_version():
    assert run_callgate("--version").stdout == f"callgate {__version__}\n"


def test_demo_shows_allowed_denied_and_truncated_call_for_each_api_and_edited_mcp_call():
    *scenarios, allowed, denied, edited = json.loads(run_callgate("demo", "--json").stdout)
    expected = [(True, "allow"), (False, "deny"), (False, "incomplete")]
    assert [(each["api"], each["call_arrived"], each["verdict"]) for each in scenarios] == [
        (api, *each) for api in (*APIS, "responses_websocket") for each in expected
    ]
    assert [
        (each["api"], each["call_arrived"], each["receipt"], each["verdict"]) for each in (allowed, denied, edited)
    ] == [("mcp", True, True, "allow"), ("mcp", False, False, "deny"), ("mcp", False, False, "deny")]
    assert "small-refunds" in edited["error"]
    assert run_callgate("demo").stdout.count("gets no call") == 2 * (len(APIS) + 2)


def test_serve_prints_base_url_for_each_upstream(proxy_factory, provider):
    proxy = proxy_factory(
        None, upstreams={name: {"url": provider.url} for name in ("openai", "anthropic", "gemini", "local")}
    )
    for variable, name in (("OPENAI", "openai"), ("ANTHROPIC", "anthropic"), ("GOOGLE_GEMINI", "gemini")):
        assert f"export {variable}_BASE_URL={proxy.url}/{name}\n" in proxy.read_stderr()
    assert f"{proxy.url}/local\n" in proxy.read_stderr()


@pytest.mark.parametrize(
    ("config", "expected_fragments"),
    [
        ("limits:\n  idel: 5s\n", ["config.yaml:2", "idle"]),
        ("policy: policy.yaml\n", ["policy.yaml:3", "allow"]),
        ("listen: 127.0.0.1:PORT\n", ["127.0.0.1:PORT", "in use"]),
        ("upstreams:\n  a: {url: 'https://127.0.0.1:1', ca_file: policy.yaml}\n", ["policy.yaml", "PEM certificates"]),
    ],
)
def test_startup_error_reports_cause_without_traceback(tmp_path, config, expected_fragments):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        (tmp_path / "config.yaml").write_text(config.replace("PORT", port))
        (tmp_path / "policy.yaml").write_text("version: 1\nrules:\n  - alow: read\n")
        result = run_callgate("serve", "--config", "config.yaml", cwd=tmp_path)
    assert (result.returncode, result.stdout, "Traceback" in result.stderr) == (2, "", False)
    assert all(word.replace("PORT", port) in result.stderr for word in expected_fragments)
