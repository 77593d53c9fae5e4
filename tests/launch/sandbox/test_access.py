"""What a sandbox leaves accessible: tracked files, stand-in values and endpoints."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from callgate.errors import UserError
from callgate.launch.agents import create_launcher
from callgate.launch.sandbox.endpoints import find_project_endpoints
from callgate.launch.sandbox.probe_cache import run_cached_probe
from callgate.launch.sandbox.project_files import ProjectFiles
from callgate.launch.sandbox.repositories import RedirectGuard
from callgate.launch.sandbox.spec import SandboxSpec, build_sandbox_spec
from callgate.launch.sandbox.stand_ins import build_file_pattern
from callgate.launch.setup import endpoint_grants
from callgate.launch.setup.run_policy import RunPolicy

PEM = "-----BEGIN RSA PRIVATE KEY-----\n@S\nAbCd==\n-----END RSA PRIVATE KEY-----"
SECRET = "Zq8vN2xLr7Tb4Kp9Wd3H"


def build_preset_spec():
    policy = RunPolicy("preset:coding-agent", create_launcher(["app"], dict(os.environ)))
    return build_sandbox_spec(ProjectFiles(policy.initial.vars, os.environ), [])


def list_project_paths(paths):
    return {str(path.relative_to(Path.cwd())) for path in paths if path.is_relative_to(Path.cwd())}


def test_spec_restricts_only_untracked_files_and_git_settings(file_writer):
    tracked = [".npmrc", "certs/dev.key", ".aws/README", ".claude/settings.json", ".githooks/pre-commit", "lib/.env"]
    file_writer(dict.fromkeys(tracked, ""))
    script = "git -C lib init && git -C lib add .env && git init && git add .npmrc certs .aws .claude .githooks"
    subprocess.run(f"{script} && git config core.hooksPath .githooks", shell=True, check=True, capture_output=True)
    file_writer(dict.fromkeys([".env", ".aws/credentials", ".claude/settings.local.json"], ""))

    spec = build_preset_spec()

    assert list_project_paths(spec.unreadable) == {".env", ".aws/credentials"}
    assert list_project_paths(spec.read_only) == {
        *(".claude/settings.local.json", ".githooks", ".git/config", ".git/hooks", "lib/.git/config", "lib/.git/hooks")
    }
    assert list_project_paths(spec.git_directories) == {".git", "lib/.git"}
    assert ".npmrc" in list_project_paths(spec.secret_files)


def test_spec_in_subdirectory_leaves_tracked_file_above_it_readable(file_writer, monkeypatch):
    file_writer(dict.fromkeys([".npmrc", ".env", "app/main.py"], ""))
    subprocess.run("git init && git add .npmrc", shell=True, check=True, capture_output=True)
    root = Path.cwd()
    monkeypatch.chdir("app")

    assert [path.name for path in build_preset_spec().unreadable if path.parent == root] == [".env"]


def test_redirect_guard_deletes_only_new_commondir_file(tmp_path):
    for name in ("main", "linked"):
        (tmp_path / name).mkdir()
    (tmp_path / "linked/commondir").touch()
    guard = RedirectGuard([tmp_path / "main", tmp_path / "linked"])
    (tmp_path / "main/commondir").touch()

    guard.delete_redirects()

    assert [file.parent.name for file in tmp_path.glob("*/commondir")] == ["linked"]
    assert ["main/commondir" in warning for warning in guard.format_warnings()] == [True]


@pytest.mark.parametrize(
    ("text", "endpoints", "expected"),
    [
        ("API_KEY=@S\nWORKERS=4\n", [], "API_KEY=X\nWORKERS=4\n"),
        ("\ufeffexport API_KEY = '@S' # live\r\nTOKEN=@S\r\n", [], "\ufeffexport API_KEY = 'X' # live\r\nTOKEN=X\r\n"),
        ('A=1\nPRIVATE_KEY="@S\\"\n@S"\nB=2', [], 'A=1\nPRIVATE_KEY="X"\nB=2'),
        ('URL="postgres://app:@S@db.test/shop"', [], 'URL="postgres://app:X@db.test/shop"'),
        (
            "URL=postgres://app:@S@localhost/a\nTOKEN=@S",
            ["127.0.0.1:5432"],
            "URL=postgres://app:@S@localhost/a\nTOKEN=X",
        ),
        ("DB_PASSWORD=@S", ["127.0.0.1:5432"], "DB_PASSWORD=@S"),
        ("DB_PASSWORD=@S", ["index.test"], "DB_PASSWORD=X"),
        ("//index.test/:_authToken=@S", ["index.test"], "//index.test/:_authToken=@S"),
        ("//registry.npmjs.test/:_authToken=@S", ["registry.npmjs.test"], "//registry.npmjs.test/:_authToken=X"),
        ("WORKERS=4", [], "WORKERS=4"),
        ("PORT: 80\nDB_PASSWORD: Winter!42x\nTOKEN: '@S'\n", [], "PORT: 80\nDB_PASSWORD: X\nTOKEN: 'X'\n"),
        ("URL: postgres://app:@S@db.test/shop", [], "URL: postgres://app:X@db.test/shop"),
        (f"A=1\nJWT={PEM}\nB=2", [], "A=1\nJWT=X\nB=2"),
        (f"PRIVATE_KEY=`{PEM}`\r\nTOKEN=@S", [], "PRIVATE_KEY=`X`\r\nTOKEN=X"),
        (f'JWT: "{PEM}\n"\nB=2', [], 'JWT: "X"\nB=2'),
        (f"JWT: |\n  {PEM}\nB: 2", [], "JWT: |\n  X\nB: 2"),
    ],
)
def test_file_pattern_matches_only_secret_values(tmp_path, text, endpoints, expected):
    text = text.replace("@S", SECRET)
    (file := tmp_path / ".env").write_bytes(text.encode())

    pattern = build_file_pattern(file, endpoints) or "(?!)"

    assert SECRET not in pattern
    masked = re.sub(pattern, lambda match: text[match.start() : match.start(1)] + "X", text)
    assert masked == expected.replace("@S", SECRET)


@pytest.mark.parametrize(
    ("files", "environ", "expected"),
    [
        ({}, {}, []),
        ({"package.json": ""}, {}, []),
        ({"package.json": ""}, {"npm_config_registry": "https://npm.test/"}, ["npm.test"]),
        (
            {"package.json": "", "~/.npmrc": "registry=https://a:b@Corp.test:8443/\n@x:registry=http://localhost/"},
            {},
            ["corp.test:8443", "127.0.0.1:80"],
        ),
        ({"package.json": "", ".npmrc": "registry=https://bad\x1b[2J.test/"}, {}, []),
        ({"pyproject.toml": ""}, {"UV_DEFAULT_INDEX": "https://uv.test/simple"}, ["uv.test"]),
        ({"setup.py": "", "~/.config/pip/pip.conf": "[global]\nindex-url = https://py.test/"}, {}, ["py.test"]),
    ],
)
def test_package_indexes_follow_manifests_and_user_settings(file_writer, files, environ, expected):
    file_writer(files)

    assert list(find_project_endpoints(environ)) == expected


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="listening ports are read from /proc")
def test_loopback_service_is_found_only_if_listening_and_not_a_proxy(file_writer):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as idle:
        idle.bind(("127.0.0.1", 0))
        port = server.getsockname()[1]
        assert not find_project_endpoints({"HTTP_PROXY": f"localhost:{port}", "A_PORT": str(idle.getsockname()[1])})
        file_writer({".env": f"CACHE_URL=redis://:password@localhost:{port}/0"})
        assert find_project_endpoints({}) == {f"127.0.0.1:{port}": "service in CACHE_URL"}


@pytest.mark.parametrize(
    ("response", "is_open", "is_open_later", "prompt_count"),
    [("y\n", True, False, 2), ("A\n", True, True, 1), ("n\n", False, False, 1), ("any text\n", False, False, 2)],
)
def test_endpoint_response_applies_to_this_run_or_is_stored(
    file_writer, tmp_path, monkeypatch, response, is_open, is_open_later, prompt_count
):
    file_writer({"package.json": "", ".npmrc": "registry=https://npm.test/"})
    responses = ["", response]
    monkeypatch.setattr(endpoint_grants, "_read_terminal_line", lambda _: responses.pop())

    runs = [
        endpoint_grants.select_endpoints(create_launcher(["app"], {}), {}, tmp_path / "grants", can_prompt=True)
        for _ in range(2)
    ]

    assert runs == [["npm.test"] * is_open, ["npm.test"] * is_open_later]
    assert 2 - len(responses) == prompt_count


@pytest.mark.parametrize(
    ("text", "hosts", "message"),
    [("a.test: true\nb.test: maybe", [], r"hosts\.yaml:2: "), ("", ["https://a.test/"], "sandbox_hosts: expected")],
)
def test_malformed_endpoint_is_rejected(tmp_path, text, hosts, message):
    (tmp_path / endpoint_grants.FILE_NAME).write_text(text)

    with pytest.raises(UserError, match=message):
        endpoint_grants.select_endpoints(
            create_launcher(["app"], {}), {"sandbox_hosts": hosts}, tmp_path, can_prompt=False
        )


def test_probe_cache_skips_only_identical_passed_probe(file_writer):
    def run_probe(result, version="1", settings="a", writable=()):
        return run_cached_probe(lambda: result, SandboxSpec(writable, [], [], [], [], []), version, settings)

    assert [run_probe("failed"), run_probe("failed"), run_probe(None), run_probe("failed")] == [
        *["failed"] * 2,
        None,
        None,
    ]
    for change in ({"version": "2"}, {"settings": "b"}, {"writable": [Path.home()]}):
        assert run_probe("failed", **change) == "failed"


@pytest.mark.parametrize("comment", ["# OLD_TOKEN=@S", "## DB_PASSWORD='Winter!42x'", "  # production: @S"])
def test_secret_in_comment_is_replaced(file_writer, comment):
    text = f"{comment}\nPORT=80\n".replace("@S", SECRET)
    file_writer({".env": text})

    pattern = build_file_pattern(Path(".env"), []) or "(?!)"

    assert re.findall(pattern, text) == [text.splitlines()[0].lstrip("# ")]
