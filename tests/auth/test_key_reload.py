"""Adding and revoking keys while the proxy runs."""

from callgate.auth import Authenticator
from callgate.config.identity import Identities
from callgate.config.model import Config
from callgate.demo.mock_responses import Turn
from tests.support.key_reload import ADMIN_TOKEN, build_identity_config, reload_config, update_config
from tests.support.polling import wait_until


def get_accepted_keys(proxy):
    return [key for key in ("a", "b", "") if proxy.send_request(headers={"x-callgate-key": key}).status_code == 200]


def test_sighup_adds_and_revokes_keys_and_keeps_authentication_required(proxy_factory, provider):
    proxy = proxy_factory(
        None, identity=build_identity_config("a"), admin={"listen": "127.0.0.1:0", "token": ADMIN_TOKEN}
    )
    provider.set_script(Turn("Hi"))
    assert get_accepted_keys(proxy) == ["a"]
    assert (reload_config(proxy, identity=build_identity_config("b")), get_accepted_keys(proxy)) == (
        "keys_loaded",
        ["b"],
    )
    assert "after a restart" not in proxy.read_stderr()
    for invalid_identity in ({"kyes": []}, build_identity_config("a", ADMIN_TOKEN)):
        assert (reload_config(proxy, identity=invalid_identity), get_accepted_keys(proxy)) == ("keys_rejected", ["b"])

    # This config is invalid at startup, but the reload must still revoke the last key.
    exposed = {"listen": "0.0.0.0:0", "upstreams": {"mock": {"url": provider.url, "api_key": "sk-1"}}}
    assert (reload_config(proxy, identity={}, **exposed), get_accepted_keys(proxy)) == ("keys_loaded", [])
    wait_until(lambda: "after a restart" in proxy.read_stderr())


def test_watch_reload_enables_authentication_when_first_key_is_added(proxy_factory, provider):
    proxy = proxy_factory(None, reload="watch")
    provider.set_script(Turn("Hi"))
    assert get_accepted_keys(proxy) == ["a", "b", ""]
    update_config(proxy, identity=build_identity_config("b"))
    wait_until(lambda: get_accepted_keys(proxy) == ["b"])


def test_reload_without_keys_leaves_authentication_disabled():
    authenticator = Authenticator(Config())
    assert not authenticator.replace_keys(Identities())
    assert authenticator.replace_keys(Identities(keys=()))
