"""Detection of secret values in files and environment variables."""

import os
import subprocess
from pathlib import Path

import pytest

from callgate.launch.sandbox.project_files import ProjectFiles
from callgate.launch.setup import secret_files, secret_values
from callgate.policy import load_policy

RANDOM = "q7Lw2Zx9Rb4Tn6Vy1Kd8Hs3M"
OTHER_NAMES = ("plum-otter-river", "$h0rt-one")
DOTENV = f"""\ufeff# Settings\r
NODE_ENV=development\r
export API_KEY = "with spaces 1" # a comment\r
db_password='it#is-mine'\r
DATABASE_URL=postgres://app:p%40ss-word@localhost:5432/shop\r
POSTGRES_PASSWORD=postgres\r
WEBHOOK=https://hooks.example.test/services/{RANDOM}\r
TOKEN_URL=https://login.example.test/token\r
SSH_KEY=~/keys/deploy.pem\r
STRIPE_KEY=your-key-here\r
NEXT_PUBLIC_MAP_KEY=pk1a2b3c4d5e6f7g8h9i0j\r
SIGNING=plum-otter-river\r
SECRET_OF_PROD=$h0rt-one\r
DJANGO_SETTINGS_MODULE=shop.settings_dev\r
CELERY_APP=shop.tasks:celeryApp\r
QUEUE=orders-high-priority-2\r
SERIALIZER=JsonWebSerializer\r
CACHE_KEY_PREFIX=shop_cache_v2\r
DB_NAME=shop_development\r
SUPPORT=help@shop.test\r
TENANT_ID=0b9f2c1e-7a3d-4e5f-8a6b-1c2d3e4f5a6b\r
"""


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        (".env", DOTENV, {"with spaces 1", "it#is-mine", "p%40ss-word", "p@ss-word", RANDOM, *OTHER_NAMES}),
        ("credentials", "[default]\nregion = eu-central-1\naws_secret_access_key = abc/def+123", {"abc/def+123"}),
        (".netrc", "machine a.test login kim password open-sesame\n", {"open-sesame"}),
        (".npmrc", "//registry.test/:_authToken=npm-token-1\nsave-exact=true", {"npm-token-1"}),
        ("key.json", '{"project": "shop-production", "client_secret": "GOC-1234"}', {"GOC-1234"}),
        ("id_rsa", f"-----BEGIN PRIVATE KEY-----\nab/{RANDOM}=\n-----END PRIVATE KEY-----", {f"ab/{RANDOM}"}),
        ("ca.pem", f"-----BEGIN CERTIFICATE-----\n{RANDOM}\n-----END CERTIFICATE-----", set()),
    ],
)
def test_secret_file_yields_secrets_but_not_other_settings(tmp_path, name, text, values):
    (tmp_path / name).write_text(text)

    assert secret_values.find_in_file(tmp_path / name) == values


def test_secret_variables_are_detected_by_name():
    environ = {"ANTHROPIC_API_KEY": "one-1", "GH_TOKEN": "two-2", "PWD": "/srv/a-1", "SSH_AUTH_SOCK": "/run/a-1"}

    assert secret_values.find_in_environment(environ | {"MAX_TOKENS": "100000000"}) == {"one-1", "two-2"}


def test_named_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / ".env")

    assert secret_values.find_in_file(tmp_path / ".env") == set()


def test_secret_file_created_after_start_is_read(file_writer):
    found = set()
    sources = dict.fromkeys([Path(".env"), Path(".aws")], secret_values.find_in_file)
    files = secret_files.SecretFileWatcher(sources, found.update)
    file_writer({".env": "A_KEY=first-1", ".aws/credentials": "secret = second-2"})

    files.read_changed_files()

    assert found == {"first-1", "second-2"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("https://7c1d94e0b35a48f2a6d08e5b91c37f4a@o1.sentry.test/7", {"7c1d94e0b35a48f2a6d08e5b91c37f4a"}),
        ("app:Xq7-plum9@tcp(db:3306)/shop", {"Xq7-plum9"}),
        ("Server=db;User Id=app;Password=Xq7-plum9;", {"Xq7-plum9"}),
        ("host=db password=Xq7-plum9", {"Xq7-plum9"}),
        ("ssh://continuous-integration@git.test/shop", set()),
    ],
)
def test_dsn_yields_only_its_credential(value, expected):
    assert secret_values.find_in_environment({"WORKER": value}) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("  password: Hx7kQ2mVb9 # rotated", {"Hx7kQ2mVb9"}),
        ("  password: correct-horse-battery", {"correct-horse-battery"}),
        ('{"db": {"Password": "!x7,k(Q2 m"}}', {"!x7,k(Q2 m"}),
        ("spring.datasource.password=Hx7kQ2mVb9", {"Hx7kQ2mVb9"}),
        ("  url: postgres://app:Hx7kQ2mVb9@db/shop", {"Hx7kQ2mVb9"}),
        ("export DEPLOY_TOKEN='Bs4h$RcT0k'; export MAPS_KEY=a1B2c3D4e5", {"Bs4h$RcT0k", "a1B2c3D4e5"}),
        ("set -gx DEPLOY_TOKEN Bs4hRcT0k", {"Bs4hRcT0k"}),
        ('  password: <%= ENV["DB_PASSWORD"] %>', set()),
        ("  password: ${DB_PASSWORD:-x}", set()),
        ("  password: !secret db_password", set()),
        ('SECRET_KEY = os.environ["SECRET_KEY"]', set()),
        ('export GH_TOKEN="$(pass show github)" NPM_TOKEN=$GH_TOKEN', set()),
        ("  partition_key: customer_id", set()),
        ("  max_tokens: 100000000", set()),
        ("  revision: 4f9a1c7e2b8d3a6f5c0e9b1d7a2c8e4f", set()),
    ],
)
def test_config_line_yields_only_literal_secrets(tmp_path, line, expected):
    (tmp_path / "config").write_text(line)

    assert secret_values.find_in_config(tmp_path / "config") == expected


def test_run_in_subdirectory_finds_secrets_of_repository_siblings_and_shell(file_writer, monkeypatch):
    file_writer(
        {
            "web/index.js": "",
            "api/.env": "A_KEY=in-other-package-1",
            "api/config/database.yml": "password: in_untracked_config",
            "compose.yml": "A_PASSWORD: shop_test\nB_PASSWORD: Zq8vN2xLr7",
            "locales/en.yml": "password: Passwort-1x2",
            "node_modules/a/.env": "A_KEY=in-dependency-1",
            "../sibling/.env": "A_KEY=in-sibling-1",
            "~/.zshrc": 'export A_TOKEN=in-startup-1\n[ -f ~/.tokens ] && . "$HOME/.tokens"',
            "~/.tokens": "export B_TOKEN=in-sourced-1",
            "~/.ssh/id_ed25519": RANDOM,
            "~/.ssh/known_hosts": f"host ssh-ed25519 {RANDOM[::-1]}",
        }
    )
    subprocess.run("git init -q && git add compose.yml", shell=True, check=True)
    monkeypatch.chdir("web")
    files = ProjectFiles(load_policy("preset:secrets", cwd=Path.cwd()).vars, os.environ)
    found = set()

    secret_files.SecretFileWatcher(secret_files.find_secret_sources(files, [Path.home() / ".ssh"]), found.update)

    expected = {
        "in-other-package-1",
        "in_untracked_config",
        "Zq8vN2xLr7",
        "in-sibling-1",
        "in-startup-1",
        "in-sourced-1",
    }
    assert found == expected | {RANDOM}
