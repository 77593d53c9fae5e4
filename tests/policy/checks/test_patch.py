import pytest

from callgate.policy.checks import patch


def wrap_in_patch_markers(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])


EVERY_KIND = wrap_in_patch_markers(
    "*** Add File: new file.md",
    "+*** Delete File: only/content",
    "*** Update File: old.py",
    "*** Move to: /srv/é.py",
    "@@ def f():",
    " *** a line of context",
    "-a",
    "*** End of File",
    "*** Delete File: ../gone",
)


@pytest.mark.parametrize(
    "text",
    [
        EVERY_KIND,
        EVERY_KIND.replace("\n", "\r\n"),
        f"\ufeff{EVERY_KIND}",
        f"\n\n  {EVERY_KIND}  \n\n",
        f"<<'EOF'\n{EVERY_KIND}EOF\n",
        f"apply_patch <<EOF\n{EVERY_KIND}EOF",
    ],
)
def test_patch_paths_are_extracted_from_every_format_variant(text):
    assert patch.extract_patch_paths(text) == ["new file.md", "old.py", "/srv/é.py", "../gone"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("\t \u2003*** Delete File: /b", ["/b"]),
        ("*** Delete File:/b", ["/b"]),
        ("*** Delete File:  /b", ["/b", " /b"]),
        ("*** Delete File: .env:b", [".env:b", ".env"]),
        ("*** Delete File: C:\\b", ["C:\\b"]),
        ("*** End Patch\n*** Begin Patch\n*** Delete File: /b", ["/b"]),
    ],
)
def test_patch_path_is_included_if_any_parser_uses_it(line, expected):
    assert patch.extract_patch_paths(wrap_in_patch_markers("*** Delete File: a", line)) == ["a", *expected]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "--- a/x\n+++ b/x\n",
        wrap_in_patch_markers(),
        "*** Begin Patch\n*** Delete File: a",
        "*** Delete File: b\n" + wrap_in_patch_markers("*** Delete File: a"),
        wrap_in_patch_markers("*** Delete File: a") + "*** Delete File: b",
        wrap_in_patch_markers("*** Delete File: "),
        wrap_in_patch_markers("*** Delete File: a\r*** Delete File: b"),
        wrap_in_patch_markers("*** Delete File: .env\u00a0"),
        wrap_in_patch_markers("*** Delete File: \ufeff/a"),
        wrap_in_patch_markers("*** Delete File: a", "*** delete file: b"),
        wrap_in_patch_markers("*** Environment ID: remote", "*** Delete File: a"),
        wrap_in_patch_markers(" *** Environment ID: remote", "*** Delete File: a"),
        pytest.param(
            wrap_in_patch_markers(*(f"*** Delete File: {n}" for n in range(patch.MAX_FILES + 1))), id="too many files"
        ),
        pytest.param(wrap_in_patch_markers("*** Add File: a", "+" * patch.MAX_CHARACTERS), id="too long"),
    ],
)
def test_malformed_patch_has_no_paths(text):
    assert patch.extract_patch_paths(text) is None
