import pytest

from callgate.policy.checks.shell.analysis.operand_paths import get_operand_paths
from callgate.policy.checks.shell.budget import WorkBudget
from callgate.policy.checks.shell.parser.script import parse_script


def get_operands(command):
    return get_operand_paths(parse_script(command, WorkBudget()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ls -la 2>/dev/null", ["."]),
        ("cat 'a b' c\\ d | wc -l e", ["a b", "c d", "e"]),
        (["cat", "$a", "*"], ["$a", "*"]),
        ("cat a >b 2>>c <d <<<e 2>&1", ["b", "c", "d", "a"]),
        ("cat -- -a", ["-a"]),
        ("sort --output=/a -T /b", ["/a", "/b"]),
        ("tool -o/a", ["/a"]),
        ("tool -xo/a", ["o/a", "/a"]),
        ("grep -rfsecrets a", ["secrets", "a"]),
        ("dd if=/a", ["if=/a", "/a"]),
        ("curl -d @/a", ["@/a", "/a"]),
        ("git show HEAD:.env", ["HEAD:.env", ".env"]),
        ("git log -L1,9:.env", ["1,9:.env", ".env"]),
        ("timeout 5 sudo -u b sh -c 'cat /a'", ["/a"]),
        ("/bin/sh -c 'cat /a'", ["/a"]),
        ("bash /a.sh", ["/a.sh"]),
        ("source sh -c", ["sh"]),
    ],
)
def test_operands_include_option_values_and_redirect_targets(text, expected):
    assert get_operands(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("grep -n -A 2 '/api\\b' a", ["2", "a"]),
        ("grep /a -e /b", ["/a"]),
        ("grep -f a /b", ["a", "/b"]),
        ("grep --regex=a /b", ["a", "/b"]),
        ("rg --files /a", ["/a"]),
        ("sed -n '/a/,/b/p' c", ["c"]),
        ("sed -i 's/\\(a\\)/b/' c", ["c"]),
        ("awk '/a/ { print }' b", ["b"]),
        ('git commit -am "/a: $(cat b)" c', ["b", "c"]),
        ("git commit -F /a", ["/a"]),
        ("echo /a >> b", ["b"]),
        ("jq -r .key a", ["a"]),
        ("jq -f /a b", ["/a", "b"]),
    ],
)
def test_operands_exclude_definite_patterns_scripts_and_messages(text, expected):
    assert get_operands(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("cat $a", 'cat "a/$b"', "cat $(ls)", "cat ~/a", "cat a*", "cat a?", "cat [ab]", "cat {a,b}", "cat < $a"),
        *('grep "$a" b', "ls | xargs cat", "find -exec cat {} +", "eval cat a", "cat 'a", "sort --fil=a"),
        *("cd a && cat b", "cd a; ls > b", "cd", "cd -", "cd $a", "popd", "for i in 1 2; do cat a; cd b; done"),
    ],
)
def test_unknown_operand_is_none(text):
    assert None in get_operands(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cat a && cd b && cat /c", ["a", "b", "/c"]),
        ("cd a && git status", ["a"]),
        ("cd /a/ && cat b", ["/a/", "b", "/a/b"]),
        ("(cd /a); cd /b; cat ../c", ["/a", "/b", "../c", "/a/../c", "/b/../c"]),
    ],
)
def test_relative_path_resolves_against_each_directory_after_absolute_cd(text, expected):
    assert get_operands(text) == expected
