"""Derivation and matching of grant scopes."""

import pytest

from callgate.calls import ToolCall
from callgate.policy import grant_scopes
from tests.support.policy.coding_agent import (
    HOME,
    build_bash_call,
    get_outcome,
    get_proposed_scopes,
    is_covered,
    load_preset,
)
from tests.support.policy.harness import load_policy_text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("bun run lint --fix 2>&1 | tail", "bun run lint"),
        ("cd web && pytest -k cart tests", "pytest"),
        ("python3.12 -m pytest -q", "python3.12 -m pytest"),
        ("python scripts/seed.py --all", "python scripts/seed.py"),
        ("pnpm --filter web exec tsc --noEmit", "pnpm exec tsc"),
        ("npm install left-pad", "npm install left-pad"),
        ("cargo +nightly test", "cargo +nightly test"),
        ("make -j4 lint test", "make lint test"),
        ("git -C web commit -am a", "git commit"),
        ("PORT=3000 npm start", "PORT=3000 npm start"),
        ("tracker show task-12", "tracker show"),
        ("wrap git commit -m a", "wrap git commit"),
    ],
)
def test_grant_scope_is_command_prefix(text, words):
    assert [scope.command for scope in get_proposed_scopes(load_preset(), build_bash_call(text))] == [words]


@pytest.mark.parametrize(
    "text",
    [
        *("bash", "python", "python -", "node -e1", "bun -e 1", "bun run -", "deno eval 1", "python -m timeit a"),
        *(
            "uv run python -c 1",
            "pnpm --filter a exec sh",
            "npx -c ls",
            "yarn workspace a exec sh",
            "wrap bash -c a",
            "browser eval 'a(1)'",
        ),
        *("sudo make", "ssh a", "docker run a", "docker compose exec a sh", "psql -c a", "patch -p1", "env", "ps eww"),
        *("go test -exec sh .", "awk 'BEGIN{system(1)}'", "npm run $task", "A=$(id) make", "tmux send-keys a"),
        *("curl -d a https://a.example", "curl https://a.example@b.example", "git clone a.example:b"),
        *("kill $(cat pid)", "kubectl delete -f -", "tool login --password a", "exactly rm a"),
        *("gh api user --jq env.GH_TOKEN", "git init --bare a", "gh auth status -t", "gh pr view 1 -R a.example/b/c"),
    ],
)
def test_command_without_prefix_has_no_grant_scope(text):
    assert get_proposed_scopes(load_preset(), build_bash_call(text)) is None


@pytest.mark.parametrize(
    ("approved_command", "text", "expected"),
    [
        ("npm test", "cd web && npm test -- cart | tail", True),
        ("gh pr view 1", "gh run list", True),
        ("gh pr view 1", "gh api repos/a/b/pulls/1/comments", True),
        ("git checkout main", "git checkout -qf main", False),
        ("python setup.py build", "python setup.py sdist upload", False),
        ("cat ../other/a.py", "grep -r a ../other/src", True),
        ("curl localhost:3000/a", "curl -d b localhost:3000/c", False),
        ("make test", "make test install", False),
        ("npm run lint", "npm run lint:fix", False),
        ("npm install", "npm install left-pad", False),
        ("vercel --version", "vercel", False),
        ("vercel -h", "vercel --debug", False),
        ("vercel --help", "vercel --debug --help", True),
        ("wrap", "wrap python a.py", False),
        ("rm a", "rm -r src", False),
        ("rm -rf dist", "rm -rf 'dist'", True),
        ("rm -f *.log", "rm -f *.log", True),
        ("rm -f '*.log'", "rm -f *.log", False),
        ("rm -rf dist", "rm -rf build", False),
        ("rm a", "cd src && rm a", False),
        ("cd src && rm a", "cd src && rm a", True),
        ("git -C web branch -d a", "git -C api branch -d a", False),
        ("git branch a", "git branch -d b", False),
        ("docker compose down", "docker compose down -v", False),
        ("docker compose logs web", "docker compose logs web -f", True),
        ("docker stop web", "docker stop db", False),
        ("kubectl delete pod web-1", "kubectl delete pod web-1 -n prod", False),
        ("kubectl -n test cordon a", "kubectl -n test cordon a --selector b", False),
        ("kubectl get pods", "kubectl get pods -o wide", True),
        ("npx prisma db push", "npx prisma db push --accept-data-loss", False),
        ("pnpm prisma migrate dev", "pnpm prisma migrate reset", False),
        ("python manage.py check", "python manage.py flush", False),
        ("python delete_user.py 1", "python delete_user.py 2", False),
        ("pkill -f vite", "pkill -f node", False),
        ("dropdb test", "dropdb test -h db.example", False),
        ("curl localhost:3000/a", "curl -I localhost:3000/b", True),
        ("curl localhost:3000/a", "curl -X DELETE localhost:3000/a", False),
        ("curl localhost:3000/a", "curl -d GET localhost:3000/a", False),
        ("curl localhost:3000/a", "curl -H 'X-HTTP-Method-Override: DELETE' localhost:3000/a", False),
        ("curl -X DELETE localhost:3000/a", "curl -X DELETE localhost:3000/b", False),
        ("go test ./a", "go test -run delete ./update", True),
        ("git commit -m a", "git commit -m update", True),
        ("rm -r dist", "rm -r .", False),
        ("gh pr view 1", "gh pr merge 1", False),
        ("gh api repos/a/b", "gh api repos/a/b -X DELETE", False),
        ("git checkout main", "git checkout .", False),
        ("git fetch", "git fetch https://a.example/b", False),
        ("curl localhost:3000", "curl localhost:8484", False),
        ("curl https://a.example", "curl https://a.example https://b.example", False),
        ("pytest", "pytest && mypy", False),
        ("pytest", "./pytest", False),
        ("pytest", "LD_PRELOAD=a.so pytest", False),
        ("pytest", "pytest ../other/a.py", False),
        ("pytest", "pytest > ~/.bashrc", False),
        ("pytest", "pytest $ACCOUNT", False),
        ("pytest", "pytest --env-file .env", False),
        ("pytest", "pytest; cat .env", False),
        ("cat ../other/a.py", "cat ../other-2/a.py", False),
        ("cat ../other/a.py", "cat ../other/secrets.yml", False),
        ("cat ../other/a.py", "echo > ../other/a.py", False),
        ("echo > ../other/a.py", "echo > ../other/.git/config", False),
        ("cat ~/notes.txt", "cat ~/diary.txt", False),
    ],
)
def test_grant_covers_only_matching_commands(approved_command, text, expected):
    assert is_covered(load_preset(), build_bash_call(approved_command), build_bash_call(text)) == expected


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ({"command": "rm -r"}, "rm -r dist"),
        ({"command": "rm"}, "rm a"),
        ({"command": "docker compose down"}, "docker compose down -v"),
        ({"command": "docker {start,stop,restart}"}, "docker stop db"),
        ({"command": "curl", "host": "localhost:3000"}, "curl -X DELETE localhost:3000/a"),
    ],
)
def test_stored_prefix_grant_does_not_cover_mutating_command(stored, text):
    grant = grant_scopes.GrantScope(tool="Bash", rule="coding-agent/unknown-command", **stored)
    (required,) = get_proposed_scopes(load_preset(), build_bash_call(text))
    assert required.rule == grant.rule
    assert not grant_scopes.covers_reason(grant, grant_scopes.ApprovalReason(required.rule, required))
    assert grant_scopes.describe_scopes([required]).startswith(f"Let Bash run exactly `{text}`.")


def test_exact_grant_under_runs_is_bound_to_working_directory():
    loaded = load_policy_text("default: ask")
    assert is_covered(loaded, build_bash_call("rm a"), build_bash_call("rm a"))
    assert not is_covered(loaded, build_bash_call("rm a"), build_bash_call("rm a", workdir="/etc"))
    assert get_proposed_scopes(loaded, build_bash_call("cd /etc && rm a")) is None


def test_directory_read_grant_does_not_cover_write():
    read = ToolCall("Read", {"file_path": f"{HOME}/other/a.py"})
    assert is_covered(load_preset(), read, ToolCall("Read", {"file_path": "../other/src/b.py"}))
    assert not is_covered(load_preset(), read, ToolCall("Write", read.arguments))


@pytest.mark.parametrize(
    ("text", "expected"), [("pytest", True), ("git commit", True), ("gh pr view", False), ("git fetch", False)]
)
def test_scope_description_warns_about_project_code_execution(text, expected):
    call = build_bash_call(text, dangerouslyDisableSandbox=True)
    assert (
        "the project's code" in grant_scopes.describe_scopes(get_proposed_scopes(load_preset(sandboxed=True), call))
    ) == expected


OWN_RULES = """
    default: ask
    workdir: /srv/app
    rules:
      - {allow: mail, only_if: {"to, cc": {email_domain: shop.example, optional: true}}, otherwise: ask}
      - {allow: fetch, if: {url: {host: shop.example}}}
      - {allow: pay, if: {amount: {at_most: 100}}}
      - {ask: pay, unless: {to: {email_domain: shop.example}}}
      - {allow: sh, only_if: {command: {runs: ls, operands: {inside: /srv/app}}}, otherwise: ask}
      - {ask: restart}
      - {ask: wipe, remember: false}
      - {ask: refund, if: args.amount > 5}
"""


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("mail", {"to": ["a@shop.example", "b@c.example"], "cc": "d@e.example"}, ["b@c.example", "d@e.example"]),
        ("mail", {"to": "b@c.example, d@e.example"}, None),
        ("fetch", {"url": "https://docs.example/a"}, ["docs.example"]),
        ("pay", {"to": "b@c.example", "amount": 5}, ["b@c.example"]),
        ("pay", {"to": "b@c.example", "amount": 500}, None),
        ("sh", {"command": "ls /usr/share/doc && make lint"}, ["make lint", "/usr/share/doc"]),
        ("sh", {"command": "make lint > a"}, None),
        ("restart", {"force": True}, ["restart"]),
        ("wipe", {}, None),
        ("refund", {"amount": 9}, None),
        ("unknown", {"id": 1}, ["unknown"]),
        ("unknown", {"command": "make lint"}, ["make lint"]),
        ("unknown", {"url": "https://docs.example"}, ["docs.example"]),
        ("unknown", {"code": "1"}, None),
    ],
)
def test_custom_rule_gets_narrowest_scope(name, arguments, expected):
    found = get_proposed_scopes(load_policy_text(OWN_RULES), ToolCall(name, arguments))
    subjects = found and [each.recipient or each.host or each.command or each.directory or each.tool for each in found]
    assert subjects == expected
    assert all(subject in grant_scopes.describe_scopes(found) for subject in subjects or ())


def test_exception_in_reason_analysis_yields_no_grant_scope(monkeypatch):
    monkeypatch.setattr(grant_scopes, grant_scopes.find_failed_conditions.__name__, None)
    assert get_outcome(load_preset(), build_bash_call("pytest")) == "always"
