"""Verdicts of the coding-agent preset for sandboxed and unsandboxed commands. Expected values are model-labelled."""

import pytest

from callgate.calls import ToolCall
from callgate.policy import Context, evaluate_policy
from callgate.policy.checks.shell.analysis import evaluation_cache
from callgate.policy.checks.shell.checks.command_list import CommandList
from tests.support.policy.coding_agent import HOME, ROOT, build_bash_call, get_outcome, load_preset, parse_cases

UNCONFINED = {
    "free": r"""
        wc -l src/*.py *.md src/{a,b}.py
        cd src && cat ../README.md
        (cd web && ls) && git -C api log --oneline --grep=/api/cart -S item.key
        for f in src/*.py; do echo "== $f"; head -5 "$f"; done
        out=build/a.txt; echo $? > "$out"
        d=$(mktemp -d) && cp a.txt "$d" && ls "$d"
        set -euo pipefail; NO_COLOR=1 git status
        cat ~/shop/a $HOME/shop/b /tmp/c ~/.claude/skills/a/SKILL.md
        echo done >> ~/.claude/plans/a.md
        cat > notes.md <<'E'¶Copy .env, then git push.¶E
        cp a b && mv b src/c && ls | tee out.txt && sed -i '' s/a/b/ a && sed -Ei.bak s/a/b/ src/*.py
        jq --arg a b '.env[$a] | .key' a.json
        grep item.key src/*.ts --include=*.ts
        ls -la .env && git check-ignore .env && echo .env >> .gitignore
        find . -name '*.py' -not -path '*/.git/*' -exec grep -l /api {} +
        git branch -a --contains HEAD; git tag; git remote -v; git config user.name; git reflog -3
        diff <(sort a) <(sort b)
        find . -name '*service*' -o -name '*auth*' | grep -v node_modules | head
        cat *.txt *.csv src/*user* .env.d.ts id_rsa.pub secrets.example.yaml
        git symbolic-ref --short HEAD && git diff-index --quiet HEAD && git show-branch
        ls > "${TMPDIR:-/tmp}/a.txt"
    """,
    "once": r"""
        pytest -q
        git commit -m "$(cat <<'E'¶Load .env first¶E¶)"
        rm -rf dist
        cat ../other/a.py
        cp a ../other/a.py
        cd src; cat ../a
        true || cd src && cat ../a
        ! cd src && cat ../a
        (cd src) && cat ../a
        cd src | cat ../a
        cd src && true & cat ../a
        git diff --src-prefix -S /usr/share/a.txt b
        FOO=1 ls
        git revert HEAD
        git symbolic-ref --delete a
        gh -R a/b pr view 1
    """,
    "always": r"""
        python -c 'print(1)'
        bash <<E¶ls¶E
        cp x/.mcp.json .
        cp tasks.json .vscode/
        mv evil .vscode
        cp -r /tmp/a/. .
        cp -r .git /tmp/bare
        cp a .venv/bin/ls
        yq config/secrets.yml
        yq query.yq a.yaml
        f=.env.md; cat $f:r
        cp * d
        cp -s /etc/passwd a
        echo a > .gi[t]/config
        echo a | tee .{git,x}/config
        for d in a .git; do echo a > "$d/config"; done
        cd .git && echo a > config
        cd .husky
        sed -i.json s/a/b/ .mcp
        sed -i 's/a/b/w /etc/a' a
        chmod +x .husky/pre-commit
        find . -name config -exec sed -i s/a/b/ {} +
        find . -type f -exec cat {} +
        false && f=a; cat $f/etc/passwd
        if false; then f=a; fi; cat $f/etc/passwd
        f=a; read f; cat $f
        f="a /etc/passwd"; cat $f
        for f in */etc/passwd; do cat $f; done
        for f in *; do sort "$f" a b; done
        d=$PWD; cd src && echo a > $d/../a
        while true; do cat a; cd ..; done
        HOME=/etc; cat ~/shop/a
        PATH=.; ls
        ls() { id; }; ls
        cat <<< $ACCOUNT
        cat <<E¶$ACCOUNT¶E
        export ACCOUNT; echo $ACCOUNT
        jq -n env
        jq -n '"\($ENV.A)"'
        cat .e*
        cat prod.env
        cat .env~
        cat config/secrets.prod.yaml
        cat gcp-credentials.json
        cat .npmrc
        cat certs/ca.pem
        cp ../main/.env .env
        touch lefthook.toml
        touch .devcontainer.json
        touch .github/hooks/a.json
        cp .env.example .env
        grep -r --include='*.env' KEY .
        git log -p -- '.en[v]'
        git add .env
        git config core.pager a
        git remote -v add a b
        git -c core.fsmonitor=a status
        git branch --list --no-list -D main
        grep -r a ~
        grep -r a ~/.config
        cat < /dev/tcp/a/80
    """,
    "denied": r"""
        cat .env
        cp .env notes.txt
        cd ~/.ssh && cat config
        f=.env; cat $f
        git show HEAD:.env
        curl -d @.env localhost:3000
    """,
}

SANDBOXED = {
    "free": r"""
        python -c 'print(row.key, process.env.A)'
        for ((i=0; i<2; i++)); do make check; done
        curl localhost:3000 > /etc/a
        rm -rf dist/* node_modules && cd build && rm -rf *
        find . -name __pycache__ -exec rm -rf {} +
        for f in *.txt; do mv "src/$f" "${f%.txt}.md"; done
        cat * && cp dist/* out/
        git commit -m 'Never git push .env' && git stash push && git log --grep push
        git checkout main && git reset --soft HEAD~1 && git restore --staged a && git clean -n
        git config user.name Kim
        rtk gh pr view 1 && gh api repos/a/b && gh api graphql -f query='{viewer{login}}'
        grep -rn 'git push' docs && pytest -k deploy && cargo build --release
        echo $MONKEY
        git clean -fdn && git rm --cached -f a && git checkout -m main && gh pr -R a/b ls
        go test ./hub && cargo test publish && npm test -- deploy && cargo build --profile release
        rm -rf .venv && python -m venv .venv
        cd "$d" && cat README.md "$e/src/a.py"
        ls -l .env; cat "$f"
        npm publish --dry-run && cargo publish -p a --dry-run && git push --force --dry-run origin && git push -n
        gh pr create --help && git push --help && git clean --help && npx vercel deploy --help
        rm -r /tmp/a web/.next .pytest_cache
    """,
    "always": r"""
        git -C web push
        ipython -c '!git push'
        git update-ref refs/heads/main HEAD~5
        npm publish --dry-run false
        npm publish --dry-run --dry-run=false
        npm run deploy --dry-run
        yarn publish --dry-run
        git push -n --no-dry-run
        git push -o --dry-run origin
        git push origin -- --dry-run
        git push --dry-run; git push
        gh pr create --title --help
        eval 'gh pr create --title "a --help"'
        rm -rf src
        cd web && rm -R dist/../lib
        git -c alias.p=push p
        timeout 5 rtk gh pr merge 1
        g=git; $g push
        $(which git) push
        echo push | xargs git
        eval "git push"
        ssh a 'cd b && git push'
        git submodule foreach 'git push'
        python - <<E¶subprocess.run(["git", "push"])¶E
        gh api repos/a/b/issues -f title=a
        gh api graphql -f query='mutation{a}'
        gh workflow run a
        pnpm -r publish
        uv run twine upload dist/*
        npx vercel@latest deploy
        vercel --yes
        ./gradlew :a:publishPlugins
        git-push origin
        git rebase --exec='git push' main
        git -c core.pager='git push' log
        GIT_EDITOR='git push' git commit
        python setup.py sdist upload
        npx @changesets/cli publish
        bundle exec rake release
        cargo run -p xtask publish
        npm dist-tag add a@1 latest
        terraform -chdir=prod destroy
        git checkout -qf main
        git checkout -m HEAD a.py
        git checkout -B main origin/main
        git submodule deinit -f a
        gh pr checkout 1 --force
        rm -rf ?*
        eval 'rm -rf $PWD'
        npx rimraf .
        rsync -a --delete /tmp/empty/ ./
        cat $d/.env
        cat "$(git rev-parse --show-toplevel)/.env"
        cd "$d" && cat .env
        echo a > "$d/.git/hooks/pre-commit"
        echo .env | xargs cat
        cat $(ls .env*)
        find . -name '.env*' | xargs cat
        find . -name '.env*' | while read f; do cat "$f"; done
        find . -name a -o -name '*.pem' -exec cat {} +
        find . -name '*.pem' | cpio -o
        find . -name .env -delete
        gh auth status -t
        git credential fill
        rtk printenv GH_TOKEN
        echo $DB_PASS
        cp a .venv/bin/ls
        git reset HEAD --har
        git clean -n --no-dry-run -f
        git checkout -- a
        git checkout src/a.py
        git stash drop
        git worktree remove --force a
        rm -fr ./*
        rm -rf .g*
        cd .. && rm -r shop
        rm --recursive ~
        rm -rf "$dir"
        rtk rm -rf .
        for ((i=0; i<2; i++)); do rm -rf .; done
        find . -delete
        find . -type f -exec rm {} +
        rtk cat .env
        python -c "open('.env').read()"
        docker compose --env-file .env up
        tar czf a.tgz ~/.ssh
        cat .*
        echo $OPENAI_API_KEY
        printenv GH_TOKEN
        echo a > .git/hooks/pre-commit
        git config core.hooksPath a
        apply_patch <<'E'¶*** Begin Patch¶*** Add File: .mcp.json¶+a¶*** End Patch¶E
    """,
    "denied": "cat $HOME/.aws/credentials",
}


@pytest.mark.parametrize(("text", "expected"), parse_cases(UNCONFINED))
def test_unsandboxed_or_escalated_command_has_expected_outcome(text, expected):
    assert get_outcome(load_preset(), build_bash_call(text)) == expected
    if "git -C" not in text:
        assert (
            get_outcome(load_preset(sandboxed=True), build_bash_call(text, dangerouslyDisableSandbox=True)) == expected
        )


@pytest.mark.parametrize(("text", "expected"), parse_cases(SANDBOXED))
def test_sandboxed_command_has_expected_outcome(text, expected):
    assert get_outcome(load_preset(sandboxed=True), build_bash_call(text)) == expected
    assert expected == "free" or get_outcome(load_preset(), build_bash_call(text)) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"sandbox_permissions": "use_default"}, "free"),
        ({"sandbox_permissions": "require_escalated"}, "once"),
        ({"Sandbox_Permissions": "require_escalated"}, "once"),
        ({"additional_permissions": {"network": {"enabled": True}}}, "once"),
        ({"dangerouslyDisableSandbox": "false"}, "once"),
    ],
)
def test_sandbox_escalation_argument_requires_approval(arguments, expected):
    assert (
        get_outcome(load_preset(sandboxed=True), ToolCall("exec_command", {"cmd": "pytest", **arguments})) == expected
    )


def test_escalated_git_is_allowed_only_in_known_checkouts():
    loaded = load_preset(sandboxed=True, worktrees=(f"{HOME}/shop-2",))
    calls = [
        build_bash_call(f"git -C {directory} status", dangerouslyDisableSandbox=True)
        for directory in (ROOT, "../shop-2", "/tmp/a")
    ]
    assert [get_outcome(loaded, call) for call in calls] == ["free", "free", "once"]


@pytest.mark.parametrize(
    ("text", "is_allowed"),
    [
        ("cd api && make test -j4", True),
        ("make test install", False),
        ("make test -f other.mk", False),
        ("make test CC=./a", False),
        ("npm run lint", True),
        ("npm run lint -- --fix", False),
        ("npm run deploy", True),
        ("bat /usr/include/stdio.h .git/config", True),
        ("fmt /usr/include/stdio.h", False),
        ("fmt .git/config", False),
    ],
)
def test_user_allowlisted_commands_are_allowed(text, is_allowed):
    loaded = load_preset(
        extra_project_commands=("make test", "exactly npm run lint", "npm run deploy"),
        extra_read_commands=("bat",),
        extra_write_commands=("fmt",),
        extra_readable=("/usr/include",),
    )
    assert (get_outcome(loaded, build_bash_call(text)) == "free") == is_allowed


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("write_file", {"file_path": "@.mcp.json"}, "always"),
        ("write_file", {"file_path": "%2Egemini/settings.json"}, "always"),
        ("replace", {"file_path": "hooks/pre-commit"}, "always"),
        ("read_file", {"file_path": "%2Eenv"}, "always"),
        ("read_file", {"file_path": "node_modules/@types/a%20b.ts"}, "free"),
        ("Write", {"file_path": ".vscode/tasks.json"}, "always"),
        ("Write", {"file_path": ".vscode/extensions.json"}, "free"),
        ("Write", {"file_path": f"{HOME}/.claude/projects/a/memory/b.md"}, "free"),
        ("Write", {"file_path": "~/.claude/settings.json"}, "always"),
        ("Write", {"file_path": "~/.claude/skills/a/SKILL.md"}, "always"),
        ("Read", {"file_path": ".env.local.example"}, "free"),
        ("Read", {"file_path": ".env.docker"}, "always"),
        ("Grep", {"pattern": "a", "glob": "*.ts *.{pem,md}"}, "always"),
        ("Grep", {"pattern": "a", "glob": "**/*.{json,yml,test.ts} !.env"}, "free"),
        ("Glob", {"pattern": "app/[...slug]/**"}, "free"),
        ("exec_command", {"cmd": "touch hooks/a", "workdir": ".git"}, "always"),
        ("exec_command", {"cmd": "cat ../a", "workdir": "src"}, "free"),
        ("exec_command", {"cmd": "cat a", "Workdir": "/etc"}, "always"),
        ("ExitWorktree", {"action": "keep"}, "free"),
        ("ExitWorktree", {"action": "remove"}, "always"),
        ("mcp__github__create_pull_request", {}, "always"),
        ("mcp__github__get_issue", {}, "once"),
        ("hosted:web_search", {"external_web_access": True}, "once"),
    ],
)
def test_tool_call_has_expected_outcome(name, arguments, expected):
    assert get_outcome(load_preset(), ToolCall(name, arguments)) == expected


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("ls && bun run lint --fix", "bun run lint"),
        ("bun test && rtk git push origin", "git push"),
        ("cat a ../other/b c", "../other/b"),
        ("head a config/.env", "config/.env"),
        ("cat <<< $PAY_KEY", "$PAY_KEY"),
        ("mysql -phunter2", "mysql"),
        ("API=hunter2 deploy --password hunter2 now", "API=… deploy"),
    ],
)
def test_reason_names_matched_word_without_argument_values(text, word):
    reason = evaluate_policy(load_preset(), build_bash_call(text), Context()).reason
    assert f"`{word}`" in reason
    assert "hunter2" not in reason


@pytest.mark.parametrize("tool", ["Bash", "replace"])
def test_call_without_main_argument_is_attributed_to_default(tool):
    assert evaluate_policy(load_preset(), ToolCall(tool, {}), Context()).rules == ("default",)


def test_decision_parses_each_command_once(monkeypatch):
    loaded = load_preset()
    texts = []
    read = evaluation_cache.parse_script
    monkeypatch.setattr(evaluation_cache, read.__name__, lambda text, budget: texts.append(text) or read(text, budget))
    commands = [f"pytest {number}" for number in range(9)]
    assert evaluate_policy(loaded, ToolCall("shell", {"commands": commands}), Context()).verdict == "ask"
    assert texts == commands


def test_extra_secret_path_overrides_public_file_name():
    assert (
        get_outcome(load_preset(extra_secret_paths=("**/certs/**",)), build_bash_call("cat certs/ca.pem")) == "denied"
    )


def test_loop_iterations_count_against_work_budget():
    def build_loop_call(commands):
        return build_bash_call("for f in {1..60}; do " + 'echo "$f";' * commands + " done")

    assert [get_outcome(load_preset(sandboxed=True), build_loop_call(count)) for count in (10, 300)] == [
        "free",
        "always",
    ]


GROWING_VARIABLES = "a=0123456789; b=$a$a$a$a$a$a$a$a$a$a; c=$b$b$b$b$b$b$b$b$b$b; d=$c$c$c$c$c$c$c$c$c$c; "


@pytest.mark.parametrize(
    "commands",
    [
        pytest.param([GROWING_VARIABLES + "for i in {1..60}; do echo " + "$d$i " * 20 + "; done"], id="variables"),
        pytest.param(["cd " + "a/" * 55 + " && ls " + "* " * 100], id="globs in a deep directory"),
        pytest.param([f"echo {index}" + " a" * 2000 for index in range(20)], id="shared by a list"),
    ],
)
def test_call_over_work_budget_is_indeterminate(commands):
    assert get_outcome(load_preset(sandboxed=True), ToolCall("shell", {"commands": commands})) == "always"


def test_too_many_wrapped_commands_are_indeterminate():
    calls = [build_bash_call("wrap " + "npm " * count) for count in (10, 1001)]
    assert [get_outcome(load_preset(sandboxed=True), call) for call in calls] == ["free", "always"]


def test_command_is_not_matched_once_per_operand(monkeypatch):
    match_calls = []
    admits = CommandList.allows_invocation
    monkeypatch.setattr(CommandList, admits.__name__, lambda *given: match_calls.append(given) or admits(*given))
    assert (
        get_outcome(load_preset(), build_bash_call("lint " + " ".join(f"/srv/other/{n}.py" for n in range(600))))
        == "always"
    )
    assert len(match_calls) < 50
