import signal
import threading

from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from tests.support.polling import wait_until
from tests.support.provider import RawResponse

ALLOW, DENY = "version: 1\ndefault: allow\n", "version: 1\ndefault: deny\n"
POLICY_WITH_FAILING_TEST = DENY + "tests:\n  - {call: read, expect: allow}\n"
CALL = Turn("Hi", [("read", {})])


def get_system_events(proxy):
    return [record["event"] for record in proxy.read_records() if record["type"] == "system"]


def reload_policy(proxy, text):
    before = len(get_system_events(proxy))
    proxy.policy_file.write_text(text)
    proxy.process.send_signal(signal.SIGHUP)
    return wait_until(lambda: get_system_events(proxy)[before:])[0]


def is_call_allowed(proxy):
    return proxy.send_request(streamed=False).status_code == 200


def test_sighup_loads_valid_policy_and_keeps_previous_on_invalid_policy(proxy_factory, provider):
    proxy = proxy_factory(ALLOW)
    provider.set_script(CALL)
    for text in ("version: 1\ndefualt: deny\n", POLICY_WITH_FAILING_TEST):
        assert (reload_policy(proxy, text), is_call_allowed(proxy)) == ("policy_rejected", True)
    assert "POLICY REJECTED" in proxy.read_stderr()
    assert "policy.yaml:2" in proxy.read_stderr()
    assert (reload_policy(proxy, DENY), is_call_allowed(proxy)) == ("policy_loaded", False)


def test_in_flight_request_keeps_initial_policy_after_reload(proxy_factory, provider):
    proxy, reloaded = proxy_factory(ALLOW), threading.Event()

    def generate_frames():
        reload_policy(proxy, DENY)
        reloaded.set()
        yield from mock_responses.build_frames("chat", CALL)

    provider.set_script(RawResponse(generate_frames()), CALL)
    assert ("tool_call_denied" in proxy.send_request().text, reloaded.is_set(), is_call_allowed(proxy)) == (
        False,
        True,
        False,
    )


def test_watch_reload_detects_symlink_swap_and_newly_created_include(proxy_factory, provider, tmp_path):
    for name, text in (("one", ALLOW), ("two", DENY), ("three", "version: 1\ninclude: [more.yaml]\n")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "policy.yaml").write_text(text)

    def swap_symlink(name):
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(tmp_path / "data")

    swap_symlink("one")
    proxy = proxy_factory(None, reload="watch", env={"CALLGATE_POLICY": str(tmp_path / "data/policy.yaml")})
    provider.set_script(CALL)
    assert is_call_allowed(proxy)
    swap_symlink("two")
    wait_until(lambda: not is_call_allowed(proxy))
    swap_symlink("three")
    wait_until(lambda: "policy_rejected" in get_system_events(proxy))
    (tmp_path / "three/more.yaml").write_text("version: 1\nrules: [{allow: read}]\n")
    wait_until(lambda: is_call_allowed(proxy))
    assert get_system_events(proxy).count("policy_rejected") == 1
