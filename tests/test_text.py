import pytest

from callgate.text import escape_unprintable


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Zürich 東京", "Zürich 東京"), ("a\n\x1b[2J", r"a\n\x1b[2J"), ("\u202eb\u3164\ufe0f", r"\u202eb\u3164\ufe0f")],
)
def test_only_unprintable_characters_are_escaped(text, expected):
    assert escape_unprintable(text) == expected
