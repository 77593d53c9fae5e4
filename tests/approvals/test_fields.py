import json

import pytest

from callgate.approvals.display.fields import collapse_folds, format_arguments

PATCH = "*** Begin Patch\n*** Add File: a\n+b\n*** End Patch"
LAYOUTS = {
    "a command": ({"command": "ls\nrm x"}, [("command", "command", "ls\nrm x")]),
    "an argv keeps its word breaks": ({"cmd": ["rm", "a b"]}, [("cmd", "json", '["rm", "a b"]')]),
    "nested scripts": (
        {"action": {"commands": ["ls", 'echo "a"']}},
        [("action.commands[0]", "command", "ls"), ("action.commands[1]", "command", 'echo "a"')],
    ),
    "a patch": ({"input": PATCH}, [("input", "diff", PATCH)]),
    "a command that poses as a patch": ({"cmd": "--- ; rm x"}, [("cmd", "command", "--- ; rm x")]),
    "a file that starts like a patch": ({"content": "--- a\n- b"}, [("content", "text", "--- a\n- b")]),
    "a patch in a shell call": (
        {"cmd": f"cd src && apply_patch <<'EOF'\n{PATCH}\nEOF\nrm x"},
        [
            ("cmd", "command", "cd src && apply_patch <<'EOF'"),
            ("cmd (patch)", "diff", PATCH),
            ("cmd (after the patch)", "command", "EOF\nrm x"),
        ],
    ),
    "a patch in an argv": (
        {"command": ["apply_patch", PATCH]},
        [("command[0]", "command", "apply_patch"), ("command[1]", "diff", PATCH)],
    ),
    **{
        f"commands that pose as a patch after {start}": ({"cmd": text}, [("cmd", "command", text)])
        for start in ("# apply_patch <<'EOF'", "bash <<'EOF'", "echo 'apply_patch <<EOF", "apply_patch <<EOF")
        for text in [f"{start}\n--- a\n-$(rm x)\nEOF"]
    },
    "an edit": (
        {"old_string": "a\nb\nc", "new_string": "a\nB\nc\n", "replace_all": True},
        [("old_string → new_string", "diff", " a\n-b\n+B\n c\n+"), ("replace_all", "json", "true")],
    ),
    "an edit of the wrong type": (
        {"oldString": "a", "newString": None},
        [("oldString", "text", "a"), ("newString", "json", "null")],
    ),
    "a large integer": ({"id": 2**64 + 1}, [("id", "json", "18446744073709551617")]),
    "empty values": ({"a": "", "b": {}, "c": []}, [("a", "json", '""'), ("b", "json", "{}"), ("c", "json", "[]")]),
    "a key that poses as a path": ({"a.b": "x", "a": {"b": "y"}}, [('"a.b"', "text", "x"), ("a.b", "text", "y")]),
}


@pytest.mark.parametrize(("arguments", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_arguments_are_formatted_as_typed_fields(arguments, expected):
    assert [(field["name"], field["kind"], field["text"]) for field in format_arguments(arguments)] == expected


def test_arguments_above_max_fields_become_one_json_field():
    arguments = {"rows": [{"n": n} for n in range(1000)]}
    [field] = format_arguments(arguments)
    assert json.loads(field["text"]) == arguments


@pytest.mark.parametrize("lines", [50, 50_000])
def test_diff_contains_all_lines_of_both_texts(lines):
    old, new = ([f"line {n % period}" for n in range(lines)] for period in (7, 5))
    [field] = format_arguments({"old_string": "\n".join(old), "new_string": "\n".join(new)})
    shown = field["text"].split("\n")
    assert [line[1:] for line in shown if line[0] != "+"] == old
    assert [line[1:] for line in shown if line[0] != "-"] == new


@pytest.mark.parametrize("changed", [[150], [3, 4000], range(0, 5000, 250)])
def test_diff_of_long_edit_marks_only_changed_lines(changed):
    old = [f"line {n}" if n % 3 else "" for n in range(5000)]
    new = [f"changed {n}" if n in changed else line for n, line in enumerate(old)]
    [field] = format_arguments({"old_string": "\n".join(old), "new_string": "\n".join(new)})
    marked = [line for line in field["text"].split("\n") if line[0] != " "]
    assert marked == [line for n in changed for line in (f"-{old[n]}", f"+{new[n]}")]


@pytest.mark.parametrize(
    ("changed", "folds"),
    [([150], [(0, 147), (155, 302)]), ([0, 300], [(5, 298)]), ([6, 16], [(22, 303)]), ([], [(0, 301)])],
)
def test_unchanged_lines_outside_context_are_folded(changed, folds):
    old = [f"line {n}" for n in range(301)]
    new = [f"changed {n}" if n in changed else line for n, line in enumerate(old)]
    [field] = format_arguments({"old_string": "\n".join(old), "new_string": "\n".join(new)})
    assert field["folds"] == folds
    short = collapse_folds(field)["text"].split("\n")
    assert [line for line in short if line[0] == "+"] == [f"+changed {n}" for n in changed]
    assert [line for line in short if line[0] == "@"] == [
        f"@@ {end - start} unchanged lines @@" for start, end in folds
    ]


def test_model_written_patch_is_not_folded():
    [field] = format_arguments({"input": "--- a\n" + " \n" * 20 + " rm -r x\n" + " \n" * 20})
    assert (field["kind"], "folds" in field) == ("diff", False)
