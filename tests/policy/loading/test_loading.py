import subprocess
import sys
from pathlib import Path

import pytest

from callgate.calls import Message, ToolCall, ToolResult
from callgate.policy import Context, evaluate_policy, load_policy
from callgate.yamlfile import FileError


@pytest.fixture
def load(tmp_path):
    def load_files(text, cwd=tmp_path, own_files=(), **others):
        for name, content in {"main": text, **others}.items():
            path = tmp_path / f"{name.replace('__', '/')}.yaml"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode())
        return load_policy(str(tmp_path / "main.yaml"), cwd=Path(cwd), own_files=own_files)

    return load_files


def is_allowed(policy, *values):
    return [
        value for value in values if evaluate_policy(policy, ToolCall("t", {"x": value}), Context()).verdict == "allow"
    ]


def build_guarded_policy(checks):
    return f"rules:\n- allow: t\n  only_if:\n    x: {checks}\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "the file is empty"),
        ("version: 2", 1, "`version`: expected 1"),
        ("version: 1\nrule: []", 2, "unknown key `rule`; did you mean `rules`?"),
        ("default: no", 1, "expected 'allow', 'ask' or 'deny'"),
        ("workdir: src", 1, "must be an absolute path"),
        ("trust:\n  a: true", 2, "expected `all` or a list"),
        ("trust:\n  a: [all]", 2, "without brackets"),
        ("rules:\n- allow: t\n  onlyif: {x: 1}", 3, "did you mean `only_if`?"),
        ("rules:\n- allow: t\n  only_if:\n- allow: u", 3, "`only_if`: has no value"),
        ("rules:\n- allow: t\n  only_if: {}", 3, "not empty"),
        ("rules:\n- allow: t\n  deny: u", 2, "exactly one of"),
        ("rules:\n- id: a", 2, "exactly one of"),
        ("rules:\n- t", 2, "expected a mapping"),
        ("rules:\n- deny: a, b", 2, "write several as a list"),
        ("rules:\n- deny: t\n  only_if: {x: 1}", 3, "`only_if` has no effect on `deny`"),
        ("rules:\n- ask: t\n  limit: 1/day", 3, "`limit` has no effect"),
        ("rules:\n- allow: t\n  if: {x: 1}\n  otherwise: ask", 4, "`otherwise` has no effect"),
        ("rules:\n- allow: t\n  on_deny: retry", 3, "`on_deny` has no effect"),
        ("rules:\n- allow: t\n  limit: 20", 3, "such as 20/hour"),
        ("rules:\n- allow: t\n  who: {roles: a}", 3, "did you mean `role`?"),
        ("rules:\n- allow: t\n  who: {not: {}}", 3, "expected `user`, `role` or `not`"),
        ("rules:\n- {id: a, allow: t}\n- {id: a, allow: u}", 3, "`a` is already in use"),
        ("rules:\n- {id: default, allow: t}", 2, "already in use"),
        ("rules:\n- deny: t\n  if: {a..b: 1}", 3, "expected argument names"),
        ("rules:\n- deny: t\n  if: {'file*': 1}", 3, "expected argument names"),
        ("rules:\n- deny: t\n  if: {'**.a': 1}", 3, "must be the last segment"),
        (build_guarded_policy(""), 4, "has no checks"),
        (build_guarded_policy("{optional: true}"), 4, "has no checks"),
        (build_guarded_policy("{any_of: [{not: {insde: /a}}]}"), 4, "did you mean `inside`?"),
        (build_guarded_policy("{not: {equals: 1, optional: true}}"), 4, "`optional` has no effect"),
        (build_guarded_policy("{equals: null}"), 4, "has no value"),
        (build_guarded_policy("{equals: [1]}"), 4, "expected text, a number"),
        (build_guarded_policy("{at_most: 012}"), 4, "expected a number"),
        (build_guarded_policy("{at_most: true}"), 4, "expected a number"),
        (build_guarded_policy("{matches: '(?<=a)'}"), 4, "not a valid RE2 pattern"),
        (build_guarded_policy("{inside: src}"), 4, "must be absolute"),
        (build_guarded_policy("{inside: ~/src}"), 4, "must be absolute"),
        (build_guarded_policy("{path: '*.env'}"), 4, "must be absolute or start with `**/`"),
        (build_guarded_policy("{path: '/{1..99999}'}"), 4, "globs"),
        (build_guarded_policy("{host: 'https://a.example'}"), 4, "expected bare names"),
        (build_guarded_policy("{host: 'a.example:80'}"), 4, "expected bare names"),
        (build_guarded_policy("{email_domain: '@a.example'}"), 4, "expected bare names"),
        (build_guarded_policy("{public_host: false}"), 4, "expected True"),
        (build_guarded_policy("{schema: {type: text}}"), 4, "JSON Schema"),
        (build_guarded_policy("{schema: {anyOf: [{type: string, maxlength: 2}]}}"), 4, "keyword `maxlength`"),
        (build_guarded_policy("{schema: {maxitems: 2}}"), 4, "unknown JSON Schema keyword `maxitems`"),
        (build_guarded_policy("{schema: {items: {properties: {n: {type: number, max: 2}}}}}"), 4, "keyword `max`"),
        (build_guarded_policy("{read_only_sql: postgress}"), 4, "read_only_sql"),
        (build_guarded_policy("{comes_from: [assistant]}"), 4, "expected 'user' or 'trusted'"),
        (build_guarded_policy("{inside: $cdw}"), 4, "unknown variable `$cdw`"),
        (build_guarded_policy("{inside: '${cwd}/a'}"), 4, "as a whole value or at the start of a path"),
        (build_guarded_policy("{inside: /a/$cwd}"), 4, "as a whole value or at the start of a path"),
        ("vars: {n: 1}\n" + build_guarded_policy("{inside: $n/a}"), 5, "must hold a directory"),
        ("vars: {g: '**/a'}\n" + build_guarded_policy("{path: $g/b}"), 5, "must hold an absolute directory"),
        ("vars:\n  cwd: /a", 2, "is built in"),
        ("vars:\n  a:", 2, "has no value"),
        ("vars:\n  a: $b\n  b: $a", 2, "circular definition"),
        ("vars: {v0: [a, a], " + ", ".join(f"v{n + 1}: [$v{n}, $v{n}]" for n in range(40)) + "}", 1, "exceeds"),
        ("include:\n- missing.yaml", 2, "no such file"),
        ("include:\n- main.yaml", 2, "include cycle: main.yaml -> main.yaml"),
        ("include: preset:secret", 1, "did you mean `secrets`?"),
        ("include: preset:../secrets", 1, "unknown preset"),
        ("include: preset:assistant\nvars:\n  own_domain: [a.example]", 3, "did you mean `own_domains`?"),
        ("tests:\n- {call: t}", 2, "`expect` is missing"),
        ("tests:\n- {call: t, expect: deny, history: [{user: a, result: b}]}", 2, "a step is one of"),
        ("tests:\n- {call: t, expect: deny, with: {x: $projet/a}}", 2, "unknown variable"),
        ("tests:\n- {call: t, expect: deny}\n- {call: t, expect: allow}", 3, "expected allow, got deny from default"),
    ],
)
def test_load_error_reports_file_line_and_cause(load, tmp_path, text, line, cause):
    with pytest.raises(FileError) as caught:
        load(text)
    assert str(caught.value).startswith(f"{tmp_path}/main.yaml:{line}: ")
    assert cause in str(caught.value)


def test_remote_schema_reference_is_not_fetched(load, tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(FileError, match="self-contained"):
        load(build_guarded_policy(f"{{schema: {{$ref: '{(tmp_path / 'other.json').as_uri()}'}}}}"))


def test_variables_expand_as_values_path_prefixes_and_list_items(load):
    variables = "vars: {root: /r, none: [], more: [$root/b, $none], max: 6}\n"
    policy = load(variables + build_guarded_policy("{inside: [$root/a, $more/in, $none], max_length: $max}"))
    assert is_allowed(policy, "/r/a/x", "/r/a/xx", "/r/b", "/r") == ["/r/a/x"]
    assert is_allowed(load(variables + build_guarded_policy("{inside: $more/in}")), "/r/b/in", "/r/b") == ["/r/b/in"]


def test_double_dollar_expands_to_literal_dollar(load):
    assert is_allowed(load(build_guarded_policy("[$$cwd, $5, a$, $$]")), "$cwd", "$5", "a$", "$$", "$$cwd") == [
        "$cwd",
        "$5",
        "a$",
        "$$",
    ]


def test_inline_tests_expand_policy_variables_but_not_shell_variables(load):
    tests = "".join(f"- {{call: t, with: {{x: {x}}}, expect: allow}}\n" for x in ("$cwd/a", "$HOME/a", "ls $cwd"))
    assert load(build_guarded_policy("[$cwd/a, $$HOME/a, ls $$cwd]") + f"tests:\n{tests}").tests == 3


@pytest.mark.parametrize("cwd", ["/my [app]/{a,b} *?", "/"])
def test_variable_prefix_of_glob_is_escaped(load, cwd):
    policy = load(
        "vars: {project: $cwd, globs: [$project/src/*.py]}\n" + build_guarded_policy("{path: [$globs, $cwd]}"), cwd=cwd
    )
    assert is_allowed(policy, f"{cwd}/src/a.py", cwd, "/my a/a xy/src/a.py", "/my a/a xy") == [f"{cwd}/src/a.py", cwd]


def test_callgate_files_lists_symlink_and_resolved_paths(load, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    policy = load(
        "include: base.yaml", base=build_guarded_policy("{path: $callgate_files}"), own_files=[Path("link/[a].log")]
    )
    own = [str(tmp_path / name) for name in ("main.yaml", "base.yaml", "link/[a].log", "real/[a].log")]
    assert is_allowed(policy, *own, str(tmp_path / "link/a.log")) == own


def test_callgate_files_follows_a_retargeted_file_symlink_on_the_next_load(load, tmp_path):
    targets = [str(tmp_path / name) for name in ("first.log", "second.log")]
    for target in targets:
        (tmp_path / "link").unlink(missing_ok=True)
        (tmp_path / "link").symlink_to(target)
        policy = load(build_guarded_policy("{path: $callgate_files}"), own_files=[Path("link")])
        assert is_allowed(policy, *targets) == [target]


BASE = """
default: allow
mode: watch
on_deny: retry
vars: {project: /base, names: [a]}
workdir: $project
trust: {book: all, web: all}
rules:
  - {allow: t, if: {x: {inside: $project/src}}}
  - {allow: t, if: {x: $names}}
  - {allow: t, if: {x: {comes_from: trusted}}}
tests:
  - {call: t, with: {x: /base/src}, expect: allow}
  - {call: other, expect: allow}
"""


def test_include_adds_rules_but_not_default_mode_or_on_deny(load, tmp_path):
    policy = load("include: [base.yaml]\nrules:", base=BASE)
    assert (policy.default, policy.mode, policy.on_deny, policy.tests) == ("deny", "enforce", "error", 2)
    assert is_allowed(policy, "src/x", "/base/src", "/top/src") == ["src/x", "/base/src"]
    assert policy.files == (tmp_path / "main.yaml", tmp_path / "base.yaml")


def test_the_including_file_overrides_and_extends_variables(load):
    policy = load("include: base.yaml\nvars: {project: /top, names: [$names, b]}", base=BASE)
    assert is_allowed(policy, "src/x", "/base/src", "/top/src", "a", "b") == ["src/x", "/top/src", "a", "b"]


def test_the_including_file_overrides_workdir_and_single_trust_entries(load):
    policy = load("include: base.yaml\nworkdir: $project/src\ntrust: {web: []}", base=BASE)
    assert is_allowed(policy, "x") == ["x"]
    history = [Message("user", "hi"), *(ToolResult(ToolCall(tool, {}), f"/from/{tool}") for tool in ("book", "web"))]
    calls = [ToolCall("t", {"x": f"/from/{tool}"}) for tool in ("book", "web")]
    assert [evaluate_policy(policy, call, Context(history=lambda: history)).verdict for call in calls] == [
        "allow",
        "deny",
    ]


def test_failing_test_in_include_rejects_policy(load):
    with pytest.raises(FileError, match=r"base\.yaml:2: test failed"):
        load("include: base.yaml\nrules: [{allow: t}]", base="tests:\n- {call: t, expect: allow}")


def test_file_without_tests_can_use_variables_of_other_files(load):
    policy = load(
        "include: [rules.yaml, names.yaml]\nvars: {a: 1}", rules=build_guarded_policy("[$a, $b]"), names="vars: {b: 2}"
    )
    assert is_allowed(policy, 1, 2, 3) == [1, 2]


def test_sibling_includes_keep_separate_values_of_same_variable(load):
    files = {name: f"vars: {{v: {name}}}\nrules: [{{allow: t, if: {{x: $v}}}}]" for name in "ab"}
    assert is_allowed(load("include: [a.yaml, b.yaml]", **files), "a", "b") == ["a", "b"]
    with pytest.raises(FileError, match=r"conflicting values for `\$v`"):
        load("include: [a.yaml, b.yaml]\n" + build_guarded_policy("$v"), **files)


def test_conflicting_workdir_in_includes_is_load_error(load):
    with pytest.raises(FileError, match="conflicting values for `workdir`"):
        load("include: [a.yaml, b.yaml]", a="workdir: /a", b="workdir: /b")
    assert is_allowed(load("include: [a.yaml, b.yaml]\nworkdir: /c\n" + build_guarded_policy("{inside: /c}")), "x") == [
        "x"
    ]


def test_include_cycle_error_lists_every_file(load):
    with pytest.raises(FileError, match=r"b\.yaml:1: include cycle: a.yaml -> b.yaml -> a.yaml"):
        load("include: a.yaml", a="include: b.yaml", b="include: ./a.yaml")


def test_rule_ids_are_unique_and_repeated_include_is_deduplicated(load):
    rule = "rules: [{allow: t}]"
    policy = load(
        "include: [a/x.yaml, b/x.yaml]\nrules: [{allow: t}, {allow: u}]",
        a__x=rule,
        b__x=f"{rule}\ninclude: ../a/x.yaml",
    )
    assert [rule.id for rule in policy.rules] == ["main.yaml:2", "main.yaml:2#2", "a/x.yaml:1", "b/x.yaml:1"]


def test_policy_hash_depends_on_semantics_not_formatting(load):
    text, base = "include: base.yaml\nmode: enforce\n", build_guarded_policy("{inside: $cwd}")
    plain = load(text, base=base).hash
    assert load("\ufeff# note\r\n\r\n" + text.replace("\n", "\r\n"), base=f"\n{base}").hash == plain
    changed = [
        load(text, cwd="/other"),
        load(text.replace("enforce", "watch")),
        load(text, base=build_guarded_policy("1")),
    ]
    assert len({plain, *(policy.hash for policy in changed)}) == 4


def test_libraries_load_only_for_the_checks_in_use(load, tmp_path):
    load(build_guarded_policy("{inside: /a, host: a.example}"))
    script = (
        "import pathlib, sys, callgate.policy as p; p.load_policy('main.yaml', cwd=pathlib.Path());"
        "print(*{'re2', 'wcmatch', 'ada_url', 'jsonschema_rs', 'sqlglot', 'tree_sitter'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "ada_url\n"


@pytest.mark.parametrize("text", ["$session.owner", "$args[0]", "${TEAM}", "${team.name}/x"])
def test_reference_to_unknown_variable_is_load_error(load, text):
    with pytest.raises(FileError, match="unknown variable"):
        load(build_guarded_policy(f"'{text}'"))


@pytest.mark.parametrize("text", ["echo $HOME", "echo ${USER}", "costs $fee.00", "$filter=a"])
def test_dollar_inside_string_is_literal(load, text):
    assert (
        load(build_guarded_policy(f"'{text}'") + f"tests: [{{call: t, with: {{x: '{text}'}}, expect: allow}}]").tests
        == 1
    )
