"""Results of the `runs` check. Expected values are model-labelled; test_against_bash.py compares them with bash."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from callgate.policy.checks.shell.parser import grammar
from callgate.policy.evaluation.truth import Truth
from tests.support.shell import build_runs_check

YES, NO, UNSURE = Truth.YES, Truth.NO, Truth.INDETERMINATE

READING = build_runs_check(
    ["ls", "cat", "echo", "wc", "sort", "uniq", "find", "sed", "awk", "rg", "read", "[", "[[", "git log", "git commit"]
)
HARMFUL = build_runs_check(["rm", "git push --force", "npm publish"])


@pytest.mark.parametrize(
    "text",
    [
        "ls -l; cat a & wc a || echo b |& wc",
        "(ls && { cat a; }) | wc",
        "l's' \"-l\"",
        "ls \\\n  -l \\\n  a",
        "ls 2>&1 >/dev/null <a &>/dev/null",
        "wc 2>&1 <<<'rm a'",
        "echo 'é; rm a' \"\\$(rm a)\" ü#1",
        'echo "$(ls)" `wc a` "`ls`" $HOME "${a:-b}" ${a%.*} $((6 * 7))',
        "cat <(ls) <(ls -a) $a-$b.c",
        "cat <<'EOF'\n\\section{a}\nEOF\ncat <<EOF\n\\$a\nEOF",
        "cat <<'EOF'\nEOFError\n  EOF\nEOF \nrm a\nEOF",
        "cat <<'EOF'\n$(rm a) `rm b` << c\r\nEOF",
        "cat - <<-EOF | wc\n\t$HOME $(ls) `ls` \\$(rm a)\n\tEOF\nls",
        'git commit -m "$(cat <<\'EOF\'\nDon\'t (ever) run "rm"\nEOF\n)"',
        'git log --grep "$word" HEAD@{1}',
        "if [ -f a ]; then cat a; elif [[ -d a ]]; then ls; else echo; fi",
        'for f in *.py; do wc "$f"; done',
        'ls | while read -r line; do echo "$line"; done',
        "case $1 in a|b) ls;; *) wc;; esac",
        "! env nice -n 5 nohup timeout -s KILL 5 command ls",
        "time -p ls | xargs -0 -n1 wc",
        "ls | xargs -I{} cat {}",
        "bash -euo pipefail -c 'ls | sh -c \"wc\"'",
        "find . -name '*.py' -exec wc {} + -exec sort {} \\;",
        'find src -name "$pattern"',
        "sort -rn -k2 src/*.txt | uniq -c",
        "sed -n '1,5p;/^def /,/^$/{s/[a-z]*\\/x/y/g;p}' a",
        "awk -F: 'NR > 1 || $2 { print $1 }' a",
        ["git", "commit", "-m", "a; $(rm b)"],
        ["sh", "-c", "ls && wc"],
    ],
)
def test_runs_is_yes_for_only_listed_commands(text):
    assert READING(text) is YES
    assert HARMFUL(text) is NO


@pytest.mark.parametrize(
    "text",
    [
        *(
            "ls > a",
            "ls >> a",
            "ls &> a",
            "ls >& a",
            "> a; ls",
            "{ ls; } > a",
            "cat <<E > a\nb\nE",
            "cat < /dev/tcp/a/1",
        ),
        *("A=1 ls", "A=1; ls", "env A=1 ls", "env -i ls", "for PATH in a; do ls; done", "read PATH; ls", "f() { ls; }"),
        *("/bin/ls", "bin/ls", "LS", "./env ls", "sudo ls", "ls | tac", "git -C a log", "git -c a=b commit"),
        *("sort -ro a b", "sort --out=a", "sort $flags", 'sort "$a"', "sort *", "ls | xargs sort", "sort {-o,a}"),
        *("find . -fprint a", 'find "$a"', "find . -exec tac {} +", "git log --output a", "git log $range"),
        *(
            "rg --pre=tac a",
            "uniq a b",
            "uniq src/*",
            "sed -ni p a",
            "sed 'w b' a",
            "sed s/a/b/e",
            "sed -f a",
            "sed 1etac",
        ),
        *("sed 's/[/]/p;/w a'", "awk '{print > \"a\"}'", "awk 'BEGIN{system(\"tac\")}'", "awk '{print | \"tac\"}'"),
    ],
)
def test_runs_is_indeterminate_for_listed_command_with_side_effects(text):
    assert READING(text) is UNSURE
    assert HARMFUL(text) is NO


@pytest.mark.parametrize(
    "text",
    [
        *("$tool", "$(echo ls)", "l?", "{ls,-l}", "~/ls", "=ls", "$'\\x6cs'", "eval ls", "trap ls EXIT", "coproc ls"),
        *("cat a | bash", "bash -s", "sh <<E\nls\nE", "bash <(ls)", "source /dev/stdin", 'sh -c "$a"', "watch ls"),
        *("env -S 'ls'", "time -o a ls", "time ! ls", "timeout $t ls", "ls | xargs env", "xargs -I@ sh -c 'ls @'"),
        *("find $a", 'find . "$a" ls \\;', "find . -name -exec -o -exec ls \\;", 'find . -exec ls "$a" \\;'),
        *("echo ${a:-$(ls)}", "echo ${a#`ls`}", "echo ${!a}", "echo ${a@P}", "echo ${a[i]}", "echo ${a:=b}"),
        *("echo $((a))", "echo $[a]", "((a))", "[[ $a -eq 1 ]]", "[[ a && b -eq 1 ]]", "[ -v 'a[0]' ]", "[ $a ]"),
        *("read 'a[0]'", "printf -v 'a[0]' b", "BASH_ENV=a sh -c ls", "RANDOM=a", "declare -i a", "ls >& $a"),
        *("l\\\ns", "ls\r", "ls #\rwc", "ls\0", "ls &>/dev/null wc", "echo $'\\'' ls", "ls {a}>/dev/null"),
        *("cat <<E\nE\\\n\nls\nE", "cat <<E\nno end", "ls )", "echo $(cat <<E\nE ls)\nE\n)", 'echo "a', "if ls; then"),
        ["ls", 5],
        ["ls", "\0"],
    ],
)
def test_runs_is_indeterminate_for_unparsable_text(text):
    assert READING(text) is HARMFUL(text) is build_runs_check([])(text) is UNSURE


@pytest.mark.parametrize(
    "text",
    [
        *("ls; rm a", "RM a", "rm.exe a", "/usr/bin/env rm a", "sudo -u b A=1 rm a", "busybox rm a", "exec rm a"),
        *("builtin command rm", "a=$(rm b)", "export a=`rm b`", "ls > $(rm a)", "f() { rm a; }", "cat <<E\n`rm a`\nE"),
        *(
            "case $(rm a) in b) ;; esac",
            "ls | xargs -I X rm X",
            "find -execdir rm {} \\;",
            "2>/dev/null rm a",
            "[ a ] || rm",
        ),
        *("git push -f", "git push a --force", "git push a +main", "git push $a", "git $a", "git -C a push --force"),
        *("git 2>&1 push --force", "git -c alias.p=push p -f", "npm --prefix a publish", "npm pub{lish,}"),
    ],
)
def test_runs_detects_listed_command_in_any_syntax(text):
    assert HARMFUL(text) is not NO


@pytest.mark.parametrize(
    "text",
    [
        *("", "# rm a", "git push", "git push origin main", "git stash push -f", "git -C a log", "git log -S push"),
        *("npm run publish", "command -v rm", "man rm", "A=1 make rm > b", "export A=$(ls)", "bash build.sh"),
        *("source venv/bin/activate && python - <<'E'\nrm\nE", "find . -name *.py", "sudo ls", "echo rm | xargs"),
    ],
)
def test_runs_is_no_without_listed_command(text):
    assert HARMFUL(text) is NO


@pytest.mark.parametrize(
    ("listed", "text", "expected"),
    [
        (["sudo", "ls"], "sudo ls", YES),
        (["sudo"], "sudo ls", UNSURE),
        (["xargs"], "xargs wc", UNSURE),
        (["ls"], "env", NO),
        (["./deploy.sh"], "bash -e deploy.sh", UNSURE),
        (["./deploy.sh"], ". ./deploy.sh", UNSURE),
        (["bash deploy.sh"], "bash deploy.sh", YES),
        (["ls", "["], "ls; [ $? -eq 0 ]", YES),
        (["./gradlew test"], "./gradlew test -i", YES),
        (["/bin/rm"], "rm a", UNSURE),
        (["sed -i"], "sed -i s/a/b/ c", YES),
        (["sed -i"], "sed -i 'w a' c", UNSURE),
        (["git -C /srv/app status"], "git -C /srv/app status -s", YES),
        (["python -m pip"], "python -mpip install a", UNSURE),
        (["python -m pip"], "python -m pytest", NO),
        (["rm -rf /"], "rm -fr a //", UNSURE),
        (["rm -rf /"], "rm -rf build", NO),
        (["say 'a b'"], 'say "a b"', YES),
        (["export", "ls"], "export PATH=a; ls", UNSURE),
        (["git push --dry-run"], "git push --dry-run --no-verify origin", YES),
        (["git push --dry-run"], "git push --dry-run --no-dry", UNSURE),
        (["git push --dry-run"], "git push --dry-run $more", UNSURE),
        (["git commit --no-edit"], "git commit --no-edit --edit", UNSURE),
        (["kubectl apply --dry-run=client"], "kubectl apply --dry-run=client --dry-run=none", UNSURE),
        (["printf", "ls"], "printf '%s\\n' a; ls", YES),
        (["printf", "ls"], "printf -- %n PATH; ls", UNSURE),
        (["printf", "ls"], 'printf "a$b" PATH; ls', UNSURE),
        (["jq"], "jq .name a.json", YES),
        (["jq"], "jq -n env", UNSURE),
        ([], "ls", NO),
    ],
)
def test_runs_result_depends_on_list_entries(listed, text, expected):
    assert build_runs_check(listed)(text) is expected


@pytest.mark.parametrize("entry", ["", " ", "git *", "ls | wc", "A=1 ls", "echo 'a", "$HOME/tool"])
def test_invalid_list_entry_raises_value_error(entry):
    with pytest.raises(ValueError, match="command"):
        build_runs_check([entry])


def test_two_megabyte_heredoc_is_parsed():
    assert READING("cat <<'E'\n" + "a | b << c\n" * 190_000 + "E") is YES


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("ls " + "a" * grammar.MAX_CHARACTERS, id="characters"),
        pytest.param("ls" + " a" * 100_000, id="words"),
        pytest.param(["ls", *"a" * 100_000], id="words of an argv"),
        pytest.param("echo $(" * 1000 + "ls" + ")" * 1000, id="substitutions"),
        pytest.param("env " * 1000 + "ls", id="wrappers"),
        pytest.param("ls|" * 20_000, id="a broken pipeline, which takes the parser gigabytes"),
        pytest.param(")" * 100_000, id="errors, which take the parser minutes"),
        *(
            pytest.param(f"cat <<{'E' * n}\n", id=f"a delimiter that overflows the scanner, {n}")
            for n in range(1010, 1018)
        ),
        pytest.param("cat <<E " * 500, id="open heredocs"),
    ],
)
def test_runs_is_indeterminate_over_parser_limit(text):
    assert READING(text) is UNSURE


def test_any_code_point_is_parsed_as_word_character():
    assert READING("ls {\U0010ffff \ud800") is YES


def test_concurrent_checks_return_independent_results():
    texts = [f"{name} {number}" for number in range(200) for name in ("ls", "rm")]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(HARMFUL, texts)) == [NO, YES] * 200
