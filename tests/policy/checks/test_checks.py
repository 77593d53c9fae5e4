import pytest

from tests.support.policy.harness import evaluate_condition, flatten_cases, format_test_id


def build_nested_value(depth):
    return [build_nested_value(depth - 1)] if depth else "leaf"


CHECKS = {
    "blue": {
        "yes": ["blue", ["blue", "blue"]],
        "no": ["red", ""],
        "unsure": ["Blue", 1, {}, ["blue", "red"], [["blue"]]],
    },
    "1": {"yes": [1, 1.0], "no": [2], "unsure": [True, "1", float("inf"), float("nan")]},
    "true": {"yes": [True], "no": [False], "unsure": [1, "true"]},
    "no": {"yes": ["no"], "no": ["yes"], "unsure": [False]},
    "[012, 12:30, 7]": {"yes": ["012", "12:30", 7], "no": [10, 750, "x"], "unsure": ["7", False]},
    "{one_of: []}": {"no": ["a", 1]},
    "{at_least: -1, at_most: 2.5}": {"yes": [-1, 2.5], "no": [-1.5, 3, 10**400], "unsure": ["2", True, float("nan")]},
    "{max_length: 2}": {"yes": ["", "éé", ["ab", "cd", "ef"]], "no": ["abc"], "unsure": [12]},
    "{matches: 'v[0-9].*'}": {"yes": ["v1", "v1-é"], "no": ["xv1"], "unsure": ["V1", "v1\nx", "v1\n", 1, "\ud800"]},
    "{contains: [cat, 'd.g']}": {"yes": ["a\ncat", "dog"], "no": ["cow"], "unsure": ["CAT", "d\ng"]},
    "{matches: ['(?i)a', 'b|c', ab]}": {"yes": ["A", "c", "ab"], "no": ["ac", "bc"], "unsure": ["B"]},
    r"{matches: ['\Qa.', '\Qb\E.']}": {"yes": ["a.", "bx"], "no": ["ax"]},
    "{matches: ['(?P<x>a)', '(?P<x>b)']}": {"yes": ["a", "b"], "no": ["c"]},
    "{matches: '(a+)+b'}": {"no": ["a" * 100_000]},
    "{not: {at_most: 5}}": {"yes": [6], "no": [5], "unsure": ["6", [5, 6]]},
    "{any_of: [all, {at_most: 5}]}": {"yes": ["all", 5, ["all", 3]], "unsure": ["some", 6]},
    "{any_of: [a, b]}": {"yes": ["b"], "no": ["c"]},
    "{max_length: 1, at_most: 1}": {"no": ["ab", 2], "unsure": ["a"]},
    "{schema: {maxItems: 2}}": {"yes": [[1, 2]], "no": [[1, 2, 3]], "unsure": [build_nested_value(70)]},
    "{schema: {maxItems: 2}, at_most: 5}": {"yes": [[1, 2]], "no": [[1, 2, 3], [7]], "unsure": [[1, 7]]},
    "{not: {schema: {type: array, title: a, x-note: b}}}": {"yes": ["a"], "no": [["a"]]},
    "{schema: {$ref: '#/$defs/day', $defs: {day: {format: date}}}}": {"yes": ["2026-02-28"], "no": ["2026-02-30"]},
    "{inside: /data/box}": {
        "yes": ["/data/box", "/data/box/", "//data/./box//x", "/data/y/../box/x", "/../data/box/$x", "/data/box/~"],
        "no": ["/data", "/data/boxes", "/data/box/..", "/data/box/x/../../y", "/"],
        "unsure": ["x", "", "~", "$X/a", "FILE:/data/box", "/data/box/\0", "/data/box/..\\x", "/Data/Box/x", 1],
    },
    "{inside: [/a, /é]}": {"yes": ["/a/x", "/é/x"], "no": ["/c"], "unsure": ["/e\u0301/x", "C:/a", "/a/" + "x" * 5000]},
    "{inside: /}": {"yes": ["/", "/x"]},
    "{inside: '/a[1]*'}": {"yes": ["/a[1]*/x"], "no": ["/a1b/x"]},
    "{inside: '**/cache'}": {"yes": ["/x/cache", "cache/a/b"], "no": ["/x/cached"]},
    "{inside: []}": {"no": ["/a", "~"]},
    "{path: ['**/.env', '**/keys/**', '**/*.{pem,der}']}": {
        "yes": [".env", "../.env", "/.a/.env", "a/.env/", "keys", "/x/keys/.a/b", "/a\nb/.x.pem", "C:\\x\\.env"],
        "no": [".", "a.env", "keys/../a", "/x/keyset", "C:\\x\\a.txt"],
        "unsure": [".ENV", ".env ", "x\\.env", "C:\\x\\.env.", "C:\\x\\.env::$DATA", "C:\\x\\ENV~1"],
    },
    "{path: '/logs/./*.log'}": {"yes": ["/logs/.a.log"], "no": ["/logs/x/a.log"], "unsure": ["logs/a.log"]},
    "{inside: 'C:\\Work'}": {
        "yes": ["C:\\Work\\a", "c:/Work/x/../a"],
        "no": ["D:\\Work\\a", "C:\\Work\\..\\a", "C:\\Works", "\\\\host\\share\\a"],
        "unsure": ["C:\\work\\a", "/Work/a", "a", "C:\\Work\\.. \\a", "\\\\?\\C:\\Work\\a", "C:\\Work\\nul"],
    },
    "{path: ['c:\\Work\\**\\*.md', '\\\\nas\\docs\\**']}": {
        "yes": ["C:/Work/a/b.md", "\\\\nas\\docs\\a"],
        "no": ["C:\\Work\\b.txt", "\\\\nas\\other\\a"],
    },
    "{host: [One.example, '*.two.example', bücher.example, 10.0.0.1, '::1']}": {
        "yes": [
            *("http://one.example:81/a b", "ONE.example./x", "one.example:81", "https://a.b.two.example?x=@"),
            *("https://BÜCHER.example", "https://xn--bcher-kva.example", "http://10.0.0.1", "http://[0:0::1]:1/"),
        ],
        "no": ["https://two.example", "https://one.example.org", "https://xone.example", "x.example/one.example"],
        "unsure": [
            *("https://www.one.example", "https://u@one.example", "https://@one.example", "https://one.example\\x"),
            *(
                "https://one.exa\tmple",
                " https://one.example",
                "ftp://one.example",
                "https:one.example",
                "//one.example",
            ),
            *("https://one%2eexample", "https://one\u3002example", "http://10.1", "http://[::ffff:10.0.0.1]", "word"),
            *("https://one.example..", "https://one.example/ https://x.example", "https://one.example:99999", "", 1),
        ],
    },
    "{public_host: true}": {
        "yes": ["https://a.example", "http://8.8.8.8", "http://[2606:4700::1]", "www.a.example/x"],
        "no": [
            f"http://{host}/"
            for host in [
                *("localhost.", "a.localhost", "nas", "nas.LOCAL", "a.internal.", "169.254.1.1", "100.64.0.1"),
                *("224.0.0.1", "[fe80::1]", "[fec0::1]", "[::10.0.0.1]", "[64:ff9b::a00:1]", "[2002:a00:1::]"),
            ]
        ],
        "unsure": ["http://0x7f.1/", "http://017700000001/", "gopher://a.example"],
    },
    "{email_domain: [One.example, '*.two.example', bücher.example]}": {
        "yes": [
            *("a.b+c@ONE.example", "Zoë O'Neil <a@one.example>", '"Doe, Jo" <a@one.example>', "<a@x.two.example>"),
            *("Jo (Sales) <a@one.example.>", "a@xn--bcher-kva.example", "a@Bücher.example"),
        ],
        "no": ["a@two.example", "one.example@x.example", "one.example <a@x.example>"],
        "unsure": [
            *(
                "a@x.one.example",
                "a@x.example a@one.example",
                "a@x.example <a@one.example>",
                "a@one.example;b@one.example",
            ),
            *(
                '"a@x.example"@one.example',
                "a%x.example@one.example",
                "a@one.example\nBcc: b",
                "root, Jo <a@one.example>",
            ),
            *("=?utf-8?q?a=40x?=@one.example", "a@\uff4fne.example", "a@[10.0.0.1]", "one.example", ""),
            "a@" + "x." * 130 + "two.example",
        ],
    },
    "{runs: [ls, git log]}": {"yes": ["ls | git log", ["ls", "git log"]], "no": ["pwd"], "unsure": [["git", "ls"], 1]},
    "{operands: {inside: /a}}": {"yes": ["cat /a/x"], "no": ["cat /b"], "unsure": ["cp /a/x /b", "cat $X", "ls", 1]},
    "{patch_paths: {inside: /a}}": {
        "yes": ["*** Begin Patch\n*** Delete File: /a/x\n*** End Patch"],
        "no": ["*** Begin Patch\n*** Delete File: /b\n*** End Patch"],
        "unsure": ["hello", 1],
    },
    "{read_only_sql: sqlite}": {"yes": ["SELECT 1"], "no": ["DELETE FROM t"], "unsure": [1]},
}


@pytest.mark.parametrize(("checks", "value", "expected"), flatten_cases(CHECKS), ids=format_test_id)
def test_check_returns_expected_result_for_value(checks, value, expected):
    assert evaluate_condition(f"{{x: {checks}}}", {"x": value}) == expected


WORKDIRS = {
    "/w/app": {
        "yes": [".", "a/b", "../app/a", "a:b"],
        "no": ["..", "a/../../b"],
        "unsure": [" /etc/x", "a\\b", "D:/a"],
    },
    "C:\\w\\app": {"yes": ["a\\b", "\\w\\app\\a"], "no": ["..\\b", "\\b"], "unsure": ["D:a", "/c/w/app", "%TEMP%\\a"]},
}


@pytest.mark.parametrize(("workdir", "value", "expected"), flatten_cases(WORKDIRS), ids=format_test_id)
def test_relative_path_is_resolved_against_workdir(workdir, value, expected):
    assert evaluate_condition(f"{{x: {{inside: '{workdir}'}}}}", {"x": value}, head=f"workdir: '{workdir}'") == expected


KEYS = {
    "{a: 1}": {"unsure": [{}, {"a": None}, {"a": []}, {"A": 1}, {"a": [1, None]}], "yes": [{"a": 1, "b": 2}]},
    "{a: {equals: 1, optional: true}}": {
        "harmless": [{}, {"a": None}, {"a": []}],
        "no": [{"a": 0}],
        "unsure": [{"a": ""}],
    },
    "{a: 1, b: 2}": {"yes": [{"a": 1, "b": 2}], "no": [{"b": 3}, {"a": 0}], "unsure": [{"a": 1}]},
    "{'a, b': 1}": {"yes": [{"a": 1, "b": [1]}], "no": [{"a": 2, "b": 2}], "unsure": [{"a": 1, "b": 2}, {"a": 2}]},
    "{'a,b': {equals: 1, optional: true}}": {"yes": [{"b": 1}], "no": [{"a": 2}], "harmless": [{}]},
    "{a.b: {equals: 1, optional: true}}": {
        "yes": [{"a": {"b": 1}}],
        "harmless": [{}, {"a": {}}, {"a": []}],
        "unsure": [{"a": "b"}, {"a": [{"b": 1}]}, {"a.b": 2}, {"a": {"b": 1}, "a.b": 2}],
    },
    "{a.*.n: 1}": {
        "yes": [{"a": [{"n": 1}]}, {"a": {"p": {"n": 1}}}],
        "no": [{"a": [{"n": 2}, {"n": 3}]}],
        "unsure": [{}, {"a": 1}, {"a": [{"n": 1}, {}]}, {"a": [{"n": 1}, {"n": 2}]}],
        "harmless": [{"a": []}, {"a": {}}],
    },
    "{'**': {contains: x y}}": {
        "yes": [{"a": [{"b": "x y"}], "n": 1}, {"cmd": ["x", "y"]}],
        "no": [{"x y": "a"}, {"a": build_nested_value(60)}],
        "unsure": [{"a": "x y", "b": "z"}, {"a": build_nested_value(70)}, {"a": ["z"] * 100_001}],
        "harmless": [{}, {"n": 1, "a": [None]}],
    },
    "{a.**: x}": {"yes": [{"a": "x", "b": "y"}, {"a": {"b": ["x"]}}], "unsure": [{}]},
    "{command: {matches: git log}}": {"yes": [{"command": ["git", "log"]}], "unsure": [{"command": ["git log", 1]}]},
    "{run.cmd: {runs: [echo]}}": {
        "yes": [{"run": {"cmd": ["echo", "; rm x"]}}],
        "no": [{"run": {"cmd": ["rm", "echo"]}}],
    },
    "{cmd: {schema: {type: array}}}": {"yes": [{"cmd": ["ls"]}]},
}


@pytest.mark.parametrize(("conditions", "arguments", "expected"), flatten_cases(KEYS), ids=format_test_id)
def test_key_path_combines_selected_values_into_one_result(conditions, arguments, expected):
    assert evaluate_condition(conditions, arguments) == expected
