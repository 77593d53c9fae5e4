"""Validation of config values, and the error messages for invalid ones."""

import json

import pytest

DIGEST = "a" * 64
JWT = "jwt: {jwks_url: 'https://i.example/k', issuer: i, audience: a}"
PUBLIC_LISTENER_WITH_API_KEY = "listen: 0.0.0.0:8484\nupstreams:\n  a:\n    url: http://h\n    api_key: k\n"


def build_upstream_config(name="a", **keys):
    return json.dumps({"upstreams": {name: {"url": "http://h"} | keys}})


def test_null_section_is_enabled_with_defaults(config_loader):
    config = config_loader("admin:\napprovals:\nlimits:\nidentity:\naudit:\nprices:\n")
    assert (config.admin.listen.port, config.approvals.timeout, config.limits.idle) == (8485, 120, 600)
    assert not config.identity.required
    assert (config_loader("").admin, config_loader("").approvals) == (None, None)
    assert config_loader("", {"CALLGATE_ADMIN": "{}"}).admin == config.admin


@pytest.mark.parametrize("keys", ["keys:", "keys: []"])
def test_empty_key_list_still_requires_authentication(config_loader, keys):
    assert config_loader(f"identity:\n  {keys}").identity.required


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nlisen: x", "c.yaml:2: unknown key `lisen`; did you mean `listen`?"),
        (
            "upstreams:\n  a:\n    url: http://h\n    apikey: x",
            "c.yaml:4: unknown key `apikey`; did you mean `api_key`?",
        ),
        (
            "identity:\n  keys:\n    - {sha256: " + DIGEST + ", user: u, role: r}",
            "c.yaml:3: unknown key `role`; did you",
        ),
        ("upstreams:", "c.yaml:1: `upstreams`: expected something that is not empty"),
        ("upstreams:\n  a:", "c.yaml:2: `url` is missing"),
        ("identity:\n  jwt:", "c.yaml:2: `jwks_url` is missing"),
        ("limits: {idle: 600}", "c.yaml:1: `idle`: expected a time"),
        ("limits: {idle: 0s}", "c.yaml:1: `idle`: expected greater than 0"),
        ("limits: {held_bytes: " + "9" * 400 + "GiB}", "c.yaml:1: `held_bytes`: expected a size"),
        ("listen: localhost:70000", "c.yaml:1: `listen`: expected HOST:PORT"),
        ('policy: "a\\0.yaml"', "c.yaml:1: a value contains a NUL"),
        ("admin: false", "c.yaml:1: `admin`: expected a mapping"),
        ("\napprovals:", "c.yaml:2: `approvals` needs `admin`"),
        ("admin:\n  listen: 127.0.0.1:8484", "c.yaml:2: `admin` needs an address of its own"),
        (
            "identity:\n  keys: [&k {sha256: " + DIGEST + ", user: u}, *k]",
            "c.yaml:2: `keys`: entries 1 and 2 are the same",
        ),
        ("identity:\n  " + JWT.replace("https", "http"), "c.yaml:2: `jwks_url`: must be https"),
    ],
)
def test_invalid_config_error_includes_line_and_cause(config_error, text, message):
    assert config_error(text).startswith(message)


@pytest.mark.parametrize("name", ["v1", "V1", "healthz", "readyz", "a/b", "..", "", "a b", "a%2f", "é"])
def test_reserved_or_malformed_upstream_name_is_rejected(config_error, name):
    assert config_error(build_upstream_config(name)).startswith("c.yaml:1: `upstreams`: ")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(
            ("url", url)
            for url in ["h:1", "ftp://h", "http://", "http://h:x", "http://[", "http://h/a b", "http://h\\a"]
        ),
        *(("url", url) for url in ["http://h/?", "http://h/#", "http://h/a/../b", "http://h//v1", "http://h\n/v1"]),
        *(("api_key", key) for key in ["", " \n", "a\nb", "a\x01", "“a”"]),
        *(("key_header", name) for name in ["a b", "a:", "Host", "X-Callgate-Key"]),
        *(
            ("pass_through", [route])
            for route in ["/a", "POST", "POST a", "FETCH /a", "POST /a?b", "GET /../a", "GET //"]
        ),
    ],
)
def test_invalid_upstream_value_produces_one_error(config_error, key, value):
    (message,) = config_error(build_upstream_config(**{"api_key": "k", key: value})).splitlines()
    assert message.startswith(f"c.yaml:1: `{key}`: ")


def test_key_header_without_api_key_is_rejected(config_error):
    assert "no effect without `api_key`" in config_error(build_upstream_config(key_header="api-key"))


def test_whitespace_and_case_are_normalized(config_loader):
    text = build_upstream_config(
        url=" HTTPS://h/v1/ ", api_key=" k\r\n", key_header="Api-Key", pass_through="post  /a/*"
    )
    parsed = config_loader(text).upstreams["a"]
    assert (parsed.url, parsed.key_header, parsed.pass_through) == ("https://h/v1", "api-key", ("POST /a/*",))
    assert parsed.api_key.get_secret_value() == "k"
    assert (
        config_loader(f"identity: {{keys: [{{sha256: {DIGEST.upper()}, user: u}}]}}").identity.keys[0].sha256 == DIGEST
    )


@pytest.mark.parametrize(
    ("keys", "lenient"),
    [
        ({"url": "https://generativelanguage.googleapis.com/v1beta/openai/"}, True),
        ({"url": "https://generativelanguage.googleapis.com/v1beta/openai", "lenient": False}, False),
        ({"url": "https://generativelanguage.googleapis.com"}, False),
        ({"url": "https://generativelanguage.googleapis.com.example/openai"}, False),
        ({"url": "https://api.groq.com/openai/v1"}, False),
    ],
)
def test_only_gemini_openai_endpoint_is_lenient_by_default(config_loader, keys, lenient):
    assert config_loader(build_upstream_config(**keys)).upstreams["a"].lenient is lenient


@pytest.mark.parametrize("identity", ["", "trust_headers: true", "keys: []"])
def test_api_key_on_non_loopback_listener_requires_authentication(config_error, identity):
    assert config_error(f"{PUBLIC_LISTENER_WITH_API_KEY}identity: {{{identity}}}").startswith(
        "c.yaml:5: anyone who can reach 0.0.0.0:8484"
    )


@pytest.mark.parametrize("identity", [JWT, f"keys: [{{sha256: {DIGEST}, user: u}}]"])
def test_keys_or_jwt_permit_api_key_on_non_loopback_listener(config_loader, identity):
    assert config_loader(f"{PUBLIC_LISTENER_WITH_API_KEY}identity: {{{identity}}}").identity.required


@pytest.mark.parametrize("listen", ["127.0.0.2:1", "[::1]:1", "LOCALHOST:1"])
def test_loopback_check_uses_listen_flag(config_loader, config_error, listen):
    assert config_loader(PUBLIC_LISTENER_WITH_API_KEY, listen=listen).listen.is_loopback
    assert "anyone who can reach [::]:1" in config_error(
        PUBLIC_LISTENER_WITH_API_KEY, {"CALLGATE_LISTEN": listen}, listen="[::]:1"
    )


@pytest.mark.parametrize("store", ["memory", "valkey://h", "rediss://u:p@h:6380/2", "unix:///run/v.sock"])
def test_store_accepts_memory_or_url(config_loader, store):
    assert config_loader(f"store: {store}").store.get_secret_value() == store


@pytest.mark.parametrize(
    "text",
    [
        "store: http://:hunter2@h",
        "store: redis://:hunter2/x@h:6379",
        "store: hunter2",
        build_upstream_config(url="https://u:hunter2@h"),
        build_upstream_config(url="https://h?key=hunter2"),
        build_upstream_config(url="https://u:hunter2/"),
        build_upstream_config(api_key="hunter2\nhunter2"),
        build_upstream_config(api_key=["hunter2"]),
        "identity: {keys: [{sha256: hunter2, user: u}]}",
        "identity: {keys: [hunter2]}",
        "upstreams: {a: {api_key: 'hunter2}}",
        "upstreams: {a: {url: 'http://h', api_key:hunter2}}",
        "listen: ${SECRET}",
    ],
)
def test_error_message_does_not_contain_secret(config_error, text):
    message = config_error(text, {"SECRET": "hunter2"})
    assert message.startswith("c.yaml:1: ")
    assert "hunter2" not in message
