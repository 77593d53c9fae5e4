"""Replaces input that tree-sitter-bash misparses or crashes on with a filler character.

Masking can make text unparsable but cannot hide a command, because each token is validated against the original text.
"""

import re

MAX_PIPES = 1_000  # On an error, the parser's memory is quadratic in the number of `|` characters in a pipeline.
_MAX_IN_WORDS = 100_000  # Parsable scripts have fewer unquoted matches, and the substitution holds the GIL.
_HEREDOC_BUFFER_BYTES = 800  # The scanner aborts the process if open heredocs overflow its 1,024-byte buffer.

_FILLER = "%"
# The scanner treats a carriage return as whitespace, reads out of bounds on some non-ASCII characters, and parses `[ a
# > b ]` as a comparison. In bash, all of these are word characters.
_BYTES = bytes(b if (b in b"\t\n" or 32 <= b < 127) and b not in b"[]?" else ord(_FILLER) for b in range(256))
# The scanner drops the dash in `python - <<EOF`, and splits `$a-$b.c` into two words.
_IN_WORDS = re.compile(r"-(?<=[ \t]-)(?=[ \t])|\$(?=[\w?@*#!-])")
# The scanner fails on a heredoc body that starts with a backslash, such as LaTeX source.
_LEADING_ESCAPE = re.compile(rf"(<<[^\n<]*+\n[ \t]*+)\\(?=[\w{_FILLER}])")
_ANGLES = re.compile(r"""<<+(?:-?[ \t]{0,8}\\?(['"]?)(?P<delimiter>\w[\w.-]{0,63})\1(?=\s))?""")


def mask_text(text: str) -> bytes:
    """Returns the parser's input: one byte for each character of `text`, and a trailing newline."""
    *piped, rest = _IN_WORDS.sub(_FILLER, text, count=_MAX_IN_WORDS).split("|", MAX_PIPES)
    text = "|".join([*piped, rest.replace("|", _FILLER)])
    return _mask_heredocs(text + "\n").encode("ascii", "replace").translate(_BYTES)


def _mask_heredocs(text: str) -> str:
    remaining_bytes = _HEREDOC_BUFFER_BYTES
    delimiters = set()

    def mask_operator(found: re.Match[str]) -> str:
        nonlocal remaining_bytes
        whole = found[0]
        if whole.startswith("<<<"):  # The grammar accepts `<` in more positions than a here-string.
            return "<" + whole[1:].replace("<", " ")
        if found["delimiter"] and (remaining_bytes := remaining_bytes - len(whole) - 8) >= 0:
            delimiters.add(re.escape(found["delimiter"]))
            return whole
        return whole.replace("<", _FILLER)

    text = _ANGLES.sub(mask_operator, text)
    if not delimiters:
        return text
    text = _LEADING_ESCAPE.sub(rf"\1{_FILLER}", text)
    # The scanner ends a body at any line that starts with the delimiter, such as `  EOFError`.
    names = "|".join(delimiters)
    return re.sub(rf"\n(?!\t*+(?:{names})\n)([ \t]*+)(?={names}).", rf"\n\1{_FILLER}", text)
