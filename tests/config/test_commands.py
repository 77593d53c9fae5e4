"""`callgate init` and `callgate key`."""

import json
import re
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from callgate import yamlfile
from callgate.cli import init, key
from callgate.config.load import load_config
from callgate.policy import load_policy
from tests.support.paths import REPOSITORY_ROOT

PRESETS = sorted((REPOSITORY_ROOT / "policies").glob("*.yaml"))


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_command(module, *arguments):
    app = typer.Typer()
    app.command()(module.run_command)
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def load_config_and_policy(path):
    config = load_config(path, environ={"OPENAI_API_KEY": "k"})
    return config, load_policy(config.policy, cwd=Path.cwd())


def test_init_writes_loadable_files_and_prints_serve_command():
    result = invoke_command(init, "my conf")
    assert "callgate serve --config 'my conf/config.yaml'" in result.stdout
    assert Path("my conf/policy.yaml").absolute() in load_config_and_policy(Path("my conf/config.yaml"))[1].files


@pytest.mark.parametrize("preset", PRESETS, ids=lambda path: path.stem)
def test_init_includes_preset_and_copies_default_and_on_deny(preset):
    assert json.loads(invoke_command(init, "--preset", preset.stem, "--json").stdout)["policy"] == "policy.yaml"
    original = {"default": "deny", "on_deny": "error"} | yamlfile.read_document(preset).data
    assert yamlfile.read_document(Path("policy.yaml")).data == {
        "version": 1,
        "include": [f"preset:{preset.stem}"],
        "default": original["default"],
        "on_deny": original["on_deny"],
    }
    assert preset.name in [path.name for path in load_config_and_policy(Path("config.yaml"))[1].files]


def test_commented_settings_load_when_uncommented():
    invoke_command(init, "--preset", "coding-agent")
    for path in Path().iterdir():
        path.write_text(re.sub(r"^# (?=\w+:(?: \S+)?$|  )", "", path.read_text(), flags=re.MULTILINE))
    config, policy = load_config_and_policy(Path("config.yaml"))
    assert config.approvals and config.upstreams["openai"].api_key
    assert policy.mode == "watch"
    assert yamlfile.read_document(Path("policy.yaml")).data["vars"]


@pytest.mark.parametrize("name", ["config.yaml", "policy.yaml"])
def test_init_writes_nothing_if_either_file_exists(name):
    Path(name).write_text("mine")
    result = invoke_command(init)
    assert (result.exit_code, f"Not overwriting {name}" in result.stderr) == (2, True)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "mine"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--preset", "coding"], "did you mean `coding-agent`?"),
        (["--preset", "../presets/secrets"], "There is no preset"),
        (["/dev/null/conf"], "cannot be written"),
    ],
)
def test_init_with_invalid_argument_exits_with_error_message(arguments, message):
    result = invoke_command(init, *arguments)
    assert (result.exit_code, message in result.stderr, list(Path().iterdir())) == (2, True, [])


@pytest.mark.parametrize("user", ["ci-bot", "012", 'é: "x", ${HOME} #'])
def test_printed_config_entry_authenticates_printed_key(config_loader, user):
    output = invoke_command(key, user, "--role", "a", "--role", "true").stdout
    secret, entry = re.search(r"cgk_\w+", output)[0], output[output.index("identity:") :]
    identity = config_loader(entry).identity
    assert (identity.keys[0].user, identity.keys[0].roles) == (user, ("a", "true"))
    assert identity.has_key(secret)
    assert not identity.has_key(json.loads(invoke_command(key, user, "--json").stdout)["key"])
    assert secret not in entry


@pytest.mark.parametrize("user", [" ", "a\nb"])
def test_key_rejects_blank_or_multiline_user_name(user):
    assert invoke_command(key, user).exit_code == 2
