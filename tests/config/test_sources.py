"""Precedence of the config file, environment variables and flags."""

import json
from pathlib import Path

import pytest

from callgate.config.load import find_secret_variables, get_config_path, load_config
from callgate.config.model import Config
from callgate.config.upstreams import DEFAULT_UPSTREAMS

A, B = "a" * 64, "b" * 64
CONFIG_WITH_API_KEY = "upstreams:\n  openai:\n    url: https://a.example/v1\n    api_key: ${KEY}\n"


def test_defaults_apply_and_no_config_file_is_discovered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("callgate.yaml", "config.yaml"):
        Path(name).write_text("listen: 0.0.0.0:1")
    assert load_config(None, environ={"OPENAI_API_KEY": "sk-1"}).model_dump() == Config().model_dump()


def test_config_flag_overrides_config_variable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text("reload: watch")
    assert load_config(None, environ={"CALLGATE_CONFIG": "a.yaml"}).reload == "watch"
    assert get_config_path(Path("b.yaml"), {"CALLGATE_CONFIG": "a.yaml"}) == tmp_path / "b.yaml"
    assert get_config_path(None, {"CALLGATE_CONFIG": ""}) is None


def test_flags_override_environment_which_overrides_file(config_loader):
    text, environ = "listen: localhost:1", {"CALLGATE_LISTEN": "localhost:2"}
    assert config_loader(text).listen.port == 1
    assert config_loader(text, environ).listen.port == 2
    assert config_loader(text, environ, listen="localhost:3").listen.port == 3


def test_default_listen_variable_has_lowest_precedence(config_loader):
    image = {"CALLGATE_DEFAULT_LISTEN": "0.0.0.0:8484"}
    assert str(config_loader("", image).listen) == "0.0.0.0:8484"
    assert str(config_loader("listen: localhost:1", image).listen) == "localhost:1"
    assert str(config_loader("", image | {"CALLGATE_LISTEN": "localhost:2"}).listen) == "localhost:2"


def test_variable_overrides_one_key_and_preserves_siblings(config_loader):
    limits = config_loader(
        "limits: {idle: 1s, total: 2s}", {"CALLGATE_LIMITS__IDLE": "5m", "CALLGATE_LIMITS__STREAMS": "7"}
    ).limits
    assert (limits.idle, limits.total, limits.streams) == (300, 2, 7)


def test_variable_for_default_upstream_preserves_other_defaults(config_loader):
    upstreams = config_loader("", {"CALLGATE_UPSTREAMS__OPENAI__API_KEY": "0123\n"}).upstreams
    assert {name: upstream.url for name, upstream in upstreams.items()} == {
        n: u.url for n, u in DEFAULT_UPSTREAMS.items()
    }
    assert upstreams["openai"].api_key.get_secret_value() == "0123"
    assert upstreams["anthropic"].api_key is None


def test_non_loopback_listener_serves_ollama_only_if_configured(config_loader):
    assert "ollama" in config_loader("").upstreams
    assert list(config_loader("listen: 0.0.0.0:1", upstream="http://h").upstreams) == ["openai", "anthropic", "gemini"]
    assert "ollama" in config_loader("listen: 0.0.0.0:1", {"CALLGATE_UPSTREAMS__OLLAMA__URL": "http://h"}).upstreams
    assert "ollama" in config_loader("listen: 0.0.0.0:1\nupstreams: {ollama: {url: 'http://h'}}").upstreams


def test_upstreams_in_file_replace_defaults(config_loader):
    assert list(config_loader("upstreams: {local: {url: 'http://h'}}").upstreams) == ["local"]


def test_variable_matches_upstream_name_with_punctuation(config_loader):
    upstreams = config_loader(
        "upstreams: {My-llm.2: {url: 'http://h'}}", {"CALLGATE_UPSTREAMS__MY_LLM_2__LENIENT": "true"}
    ).upstreams
    assert {name: upstream.lenient for name, upstream in upstreams.items()} == {"My-llm.2": True}


@pytest.mark.parametrize("text", ["POST /a, GET /b", "[POST /a, GET /b]", '["POST /a","GET /b"]'])
def test_list_variable_accepts_commas_or_brackets(config_loader, text):
    config = config_loader("", {"CALLGATE_UPSTREAMS__OPENAI__PASS_THROUGH": text})
    assert config.upstreams["openai"].pass_through == ("POST /a", "GET /b")


def test_variable_sets_list_entry_by_index(config_loader):
    environ = {
        "CALLGATE_IDENTITY__KEYS__1__USER": "bob",
        "CALLGATE_IDENTITY__KEYS__1__SHA256": B,
        "CALLGATE_IDENTITY__KEYS__0__ROLES": "x,y",
        "CALLGATE_IDENTITY__KEYS": json.dumps([{"sha256": A, "user": "ann"}]),
    }
    assert [(key.user, key.roles) for key in config_loader("", environ).identity.keys] == [
        ("ann", ("x", "y")),
        ("bob", ()),
    ]


def test_unknown_variables_and_service_links_are_ignored(config_loader):
    names = ["PORT", "SERVICE_HOST", "PORT_8484_TCP", "ADMIN_PORT", "STORE_PORT", "ADMIN__NOPE", "UPSTREAMS__X__NOPE"]
    names += ["LISTEN__PORT", "", "_", "IDENTITY__KEYS__FIRST", "MODEL_CONFIG"]
    assert config_loader("", {f"CALLGATE_{name}": "tcp://10.0.0.1:8484" for name in names}) == config_loader("")


def test_upstream_flag_discards_configured_api_key(config_loader):
    environ = {"CALLGATE_UPSTREAMS__OPENAI__API_KEY": "sk-1", "CALLGATE_UPSTREAMS__OPENAI__LENIENT": ""}
    upstream = config_loader(CONFIG_WITH_API_KEY, environ, upstream="http://localhost:1/v1").upstreams["openai"]
    assert (upstream.url, upstream.api_key) == ("http://localhost:1/v1", None)


def test_upstream_flag_preserves_other_upstreams(config_loader):
    assert config_loader(upstream="http://h").upstreams["gemini"] == DEFAULT_UPSTREAMS["gemini"]
    assert list(config_loader("upstreams: {a: {url: 'http://a'}}", upstream="http://h").upstreams) == ["a", "openai"]


@pytest.mark.parametrize(
    ("environ", "flags", "start"),
    [
        ({"CALLGATE_LIMITS__IDLE": "soon"}, {}, "CALLGATE_LIMITS__IDLE: `idle`: expected a time"),
        ({"CALLGATE_LIMITS": "{idel: 1s}"}, {}, "CALLGATE_LIMITS: unknown key `idel`; did you mean `idle`?"),
        ({"CALLGATE_LIMITS": "{idle"}, {}, "CALLGATE_LIMITS: line "),
        ({"CALLGATE_ADMIN": "false"}, {}, "CALLGATE_ADMIN: expected a section"),
        ({"CALLGATE_IDENTITY__KEYS": " "}, {}, "CALLGATE_IDENTITY__KEYS: is empty"),
        ({"CALLGATE_IDENTITY__KEYS__2__USER": "a"}, {}, "CALLGATE_IDENTITY__KEYS__2__USER: entries count from 0"),
        ({"CALLGATE_UPSTREAMS__NEW__API_KEY": "k"}, {}, "CALLGATE_UPSTREAMS__NEW__API_KEY: `url` is missing"),
        ({"CALLGATE_APPROVALS__TIMEOUT": "1s"}, {}, "CALLGATE_APPROVALS__TIMEOUT: `approvals` needs `admin`"),
        ({}, {"listen": "8484"}, "--listen: `listen`: expected HOST:PORT"),
        ({}, {"upstream": "localhost:1"}, "--upstream: `url`: expected an http"),
        ({}, {"policy": ""}, "--policy: `policy`: expected something that is not empty"),
    ],
)
def test_invalid_value_error_names_variable_or_flag(config_error, environ, flags, start):
    assert config_error("limits: {total: 1h}", environ, **flags).startswith(start)


def test_file_error_is_not_attributed_to_sibling_variable(config_error):
    environ = {"CALLGATE_LIMITS__IDLE": "1s"}
    assert config_error("limits:\n  total: x", environ).startswith("c.yaml:2: `total`")
    assert config_error("\nlimits: 5", environ) == "c.yaml:2: `limits`: expected a mapping"


def test_expanded_variable_is_not_parsed_as_yaml(config_loader):
    config = config_loader(CONFIG_WITH_API_KEY, {"KEY": "a: ${B}, # [x\n"})
    assert config.upstreams["openai"].api_key.get_secret_value() == "a: ${B}, # [x"


def test_expansion_applies_to_strings_and_numbers_but_not_comments(config_loader):
    config = config_loader(
        "# ${NOPE}\nlisten: ${H}:${P}\npolicy: /$${H}\nlimits:\n  streams: ${P}", {"H": "localhost", "P": "9"}
    )
    assert (str(config.listen), config.policy, config.limits.streams) == ("localhost:9", "/${H}", 9)


@pytest.mark.parametrize(
    ("value", "environ", "cause"),
    [
        ("${KEY}", {}, "the environment variable KEY is not set"),
        ("${KEY}", {"KEY": "\n"}, "the environment variable KEY is empty"),
        ("${KEY:-sk-1}", {}, "write a variable as ${NAME}, with no default, or $${ for a plain ${"),
        ("$KEY", {"KEY": "sk-1"}, "write a variable with braces, as ${NAME}"),
    ],
)
def test_invalid_variable_reference_error_includes_line(config_error, value, environ, cause):
    assert config_error(CONFIG_WITH_API_KEY.replace("${KEY}", value), environ) == f"c.yaml:4: {cause}"


def test_overridden_value_is_not_expanded(config_loader):
    config = config_loader(CONFIG_WITH_API_KEY, {"CALLGATE_UPSTREAMS__OPENAI__API_KEY": "sk-2"})
    assert config.upstreams["openai"].api_key.get_secret_value() == "sk-2"


def test_relative_paths_resolve_against_their_source_directory(config_loader, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/ann")
    text = """
    policy: p.yaml
    audit: {to: [stdout, log/a.jsonl]}
    upstreams:
      a: {url: 'http://h', ca_file: ../a.pem}
      b: {url: 'http://h', ca_file: ~/b.pem}
      c: {url: 'http://h'}
    """
    config = config_loader(text, {"CALLGATE_UPSTREAMS__C__CA_FILE": "c.pem"})
    assert config.policy == f"{tmp_path}/conf/p.yaml"
    assert config.audit.to == ("stdout", tmp_path / "conf/log/a.jsonl")
    assert [upstream.ca_file for upstream in config.upstreams.values()] == [
        tmp_path / "a.pem",
        Path("/home/ann/b.pem"),
        tmp_path / "c.pem",
    ]
    assert "lenient" not in config.upstreams["a"].model_fields_set
    assert config_loader(text, policy="q.yaml").policy == f"{tmp_path}/q.yaml"
    assert config_loader(text, policy="preset:secrets").policy == "preset:secrets"


def test_policy_symlink_is_not_resolved(config_loader, tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/p.yaml").symlink_to("..2024/p.yaml")
    assert config_loader("policy: p.yaml").policy == f"{tmp_path}/conf/p.yaml"


def test_secret_variables_include_settings_and_file_references(tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG_WITH_API_KEY + "policy: $${PLAIN}  # ${COMMENT}")
    environ = {"KEY": "k", "CALLGATE_ADMIN__TOKEN": "t", "CALLGATE_PORT": "1", "PATH": "/bin"}
    assert find_secret_variables(tmp_path / "c.yaml", environ) == {"KEY", "CALLGATE_ADMIN__TOKEN"}
    assert find_secret_variables(None, environ) == {"CALLGATE_ADMIN__TOKEN"}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda _: json.dumps({"upstreams": {"openai": {"url": "https://a.example/v1", "api_key": "${KEY}"}}}),
    ],
    ids=["BOM", "CRLF and blank lines", "UTF-16", "JSON"],
)
def test_config_is_independent_of_encoding_and_line_endings(config_loader, save):
    assert config_loader(save(CONFIG_WITH_API_KEY), {"KEY": "k"}) == config_loader(CONFIG_WITH_API_KEY, {"KEY": "k"})
