import hashlib
import os
import pty
import subprocess
import sys

import pytest

from callgate.admin import resolve_admin_token
from callgate.config.model import Config
from callgate.demo.mock_responses import Turn
from callgate.yamlfile import FileError
from tests.support.approvals.calls import TOKEN

CLIENT = {"sha256": hashlib.sha256(TOKEN.encode()).hexdigest(), "user": "agent"}
PROVIDER = {"url": "http://127.0.0.1:1", "api_key": TOKEN}
REFUSED = {
    "empty": ({"admin": {"token": " "}}, "too easy"),
    "short": ({"admin": {"token": "changeme"}}, "too easy"),
    "repetitive": ({"admin": {"token": "ab" * 20}}, "too easy"),
    "unfit for a header": ({"admin": {"token": "correct horse battery"}}, "no spaces"),
    "a client's key": ({"admin": {"token": TOKEN}, "identity": {"keys": [CLIENT]}}, "client's key"),
    "a provider's key": ({"admin": {"token": TOKEN}, "upstreams": {"openai": PROVIDER}}, "provider's key"),
    "generated for replicas": ({"admin": {}, "approvals": {}, "store": "redis://127.0.0.1:1"}, "Replicas"),
}
START = """
import os, sys
from callgate.config.model import Config
from callgate.admin import resolve_admin_token, write_to_terminal
if sys.argv[2:]:
    terminal = open(sys.argv[2])  # A session leader's first terminal becomes its controlling one.
token, generated = resolve_admin_token(Config.model_validate_json(sys.argv[1]))
print(generated, write_to_terminal("token " + token))
"""


def run_token_script(config, *terminal):
    command = [sys.executable, "-c", START, config, *terminal]
    return subprocess.run(command, capture_output=True, text=True, start_new_session=True)


def test_configured_token_is_stripped_of_newline():
    assert resolve_admin_token(Config(admin={"token": TOKEN + "\r\n"}, approvals={})) == (TOKEN, False)


@pytest.mark.parametrize(("settings", "cause"), REFUSED.values(), ids=REFUSED)
def test_unsafe_token_is_rejected_without_disclosure(settings, cause):
    with pytest.raises(FileError, match=cause) as raised:
        resolve_admin_token(Config(**settings))
    assert TOKEN not in str(raised.value)


def test_generated_token_is_not_output_without_terminal(proxy_factory, provider):
    proxy = proxy_factory({"default": "ask"}, admin={"listen": "127.0.0.1:0"}, approvals={"timeout": "100ms"})
    provider.set_script(Turn("", [("read", {})]))
    assert "in time" in proxy.send_request(streamed=False).json()["error"]["message"]
    assert "nobody can approve" in proxy.read_stderr()
    assert "token=" not in proxy.read_stderr() + str(proxy.read_records())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives a session a terminal by opening one")
def test_generated_token_is_written_to_terminal_only():
    screen, terminal = pty.openpty()
    result = run_token_script('{"admin": {}, "approvals": {}}', os.ttyname(terminal))
    assert (result.stdout, result.stderr) == ("True True\n", "")
    assert len(os.read(screen, 100).removeprefix(b"token ").strip()) == 48
    os.close(screen)
    os.close(terminal)
