"""Boundary tests of strict JSON's depth and number range."""

import pytest

from callgate.strict_json import MalformedInputError, parse_json


@pytest.mark.parametrize("padding", [b"", b" " * 5000], ids=["short", "long"])
@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
@pytest.mark.parametrize(
    ("depth", "inner", "is_valid"),
    [(128, b"1.5", True), (127, b"[]", True), (128, b"[]", False), (128, b"{}", False)]
    + [(depth, inner, False) for depth in (1, 127, 128) for inner in (b"1e999", b"-1e999")],
)
def test_depth_and_range_limits_apply_at_every_nesting_level(padding, opening, closing, depth, inner, is_valid):
    text = opening * depth + inner + closing * depth + padding
    if is_valid:
        assert parse_json(text, exact=False)
    else:
        with pytest.raises(MalformedInputError):
            parse_json(text, exact=False)
