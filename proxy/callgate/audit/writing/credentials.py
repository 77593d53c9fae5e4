"""Detects credentials in text by format, by label, or by the program option that receives them."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files

import re2
import yaml

from callgate.redaction import SecretPattern
from callgate.redaction.scanner import SecretScanner

MAX_CAPTURE_BYTES = 512  # A longer credential is masked along with its label.

_NAMES = (
    r"pass(?:word|wd|phrase|code)(?:[-_]?confirm(?:ation)?)?|secret|token|credentials?|authorization|cookie"
    r"|(?:api|access|secret|private|signing|account|encryption|master)[-_ ]?key(?:[-_]?(?:id|base))?"
)
SECRET_NAME = re.compile(rf"(?:{_NAMES}|(?:^|[-_])pass|passwords|secrets|api[-_]?keys|cookies)$", re.IGNORECASE)
SECRET_VARIABLE = re.compile(r"_(?:KEY|PASS|PWD)$")

_QUOTE = r"""\\?["']?"""
_VALUE = r"""(?:\\?"([^"\n]+)"|'([^'\n]+)'|["']?([^\s"'&]{4,}))"""
_WORD = r"""(?:\\?"([^"\n]+)"|'([^'\n]+)'|([^\s"';|&]+))"""
_OPTIONS = r"\b(?:[^\n;|&]|\\\n)*?\s"  # Matches one shell command up to its password option.
_PAIR_NAME = rf"(?i:name|key){_QUOTE}\s*[:=]\s*{_QUOTE}[\w./-]*(?:(?i:{_NAMES})|_KEY|_PASS|_PWD)\b{_QUOTE}"
_PAIR_VALUE = rf"""(?i:value){_QUOTE}[ \t]*[:=][ \t]*(?:\\?"([^"\n]+)"|'([^'\n]+)'|([^\s"',}}][^\n,}}]*))"""

# These add to the patterns of `preset:secrets`. They are looser, since a false positive in a log breaks no call.
_FORMAT_PATTERNS = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|$)",
    r"\b(?:sk|rk|cgk|gsk|xai|hf|npm|pypi|glpat|gh[pousr]|github_pat|whsec|xox[a-z]|xapp)[-_][\w-]{16,}",
    r"\b(?:AIza|ya29\.|SG\.)[\w.-]{30,}",
    r"\beyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*",
    r"hooks\.slack\.com/services/([\w/]+)",
    r"://[^\s/:@]*:([^\s/]+)@",
    r"""(?i:authorization\\?["']?\s*[:=]\s*\\?["']?(?:basic|bearer|token) +)([^\s"']+)""",
    r"(?i:\bbearer +)([\w.~+/=-]{12,})",
    r"""(?i:\bcookie: *)([^\n"']+)""",
    r"""\s(?:-u|--user)[ =]["']?[^\s:]+:([^\s"']*[^\s"'0-9][^\s"']*)""",
    rf"(?:_(?:KEY|PASS|PWD)|;(?i:pwd))={_VALUE}",
    rf"(?i:--[a-z-]*(?:{_NAMES})) +{_VALUE}",
    rf"""(?i:{_NAMES}|[?&](?:key|sig|signature))\\?["']?[ \t]*[:=][ \t]*{_VALUE}""",
)
# These match across text that can contain another credential, so they need a separate pass.
_CONTEXT_PATTERNS = (
    rf"\b(?:mysql|mariadb)\w*{_OPTIONS}-p{_WORD}",
    rf"\bsshpass(?: +-[^p\s]\S*)* +-p *{_WORD}",
    rf"\b(?:mongo(?:sh|dump|restore|export|import)?|(?:docker|podman|az|oc|registry) +login){_OPTIONS}-p[ =]*{_WORD}",
    rf"\b(?:redis|valkey)-cli{_OPTIONS}(?:-a|--pass) +{_WORD}",
    rf"\b(?:sqlcmd|zip|unzip){_OPTIONS}-P *{_WORD}",
    rf"{_PAIR_NAME}[,\s]+{_QUOTE}\w*{_PAIR_VALUE}",
    rf"{_PAIR_VALUE},\s*{_QUOTE}\w*{_PAIR_NAME}",
)


class CredentialMatcher:
    """A set of patterns. The credential is the group that matched, or the whole match if there is no group."""

    def __init__(self, patterns: Iterable[str]) -> None:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1  # Accepts any byte, including encoded lone surrogates.
        pattern = "|".join(patterns)
        self._with_groups = re2.compile(pattern.encode(), options)
        # RE2 releases the GIL while searching, and is much faster without capture groups.
        self._without_groups = re2.compile(re.sub(r"(?<!\\)\((?!\?)", "(?:", pattern).encode(), options)

    def find_spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        for match in self._without_groups.finditer(data):
            start, end = match.span()
            if end - start <= MAX_CAPTURE_BYTES and (parts := self._with_groups.fullmatch(data, start, end)):
                start, end = parts.span(parts.lastindex or 0)
            yield start, end


def _load_preset_patterns() -> list[SecretPattern]:
    preset = yaml.load((files("callgate") / "presets/secrets.yaml").read_bytes(), yaml.CSafeLoader)
    return [SecretPattern(**entry) for entry in preset["redact"] if isinstance(entry, dict)]


SpanFinder = Callable[[bytes], Iterable[tuple[int, int]]]


@functools.cache
def get_credential_finders() -> tuple[SpanFinder, ...]:
    """Compiles the patterns at first use, which would otherwise delay startup."""
    scanner = SecretScanner(_load_preset_patterns())
    return (
        lambda data: (match[:2] for match in scanner.scan_bytes(data)),
        CredentialMatcher(_CONTEXT_PATTERNS).find_spans,
        CredentialMatcher(_FORMAT_PATTERNS).find_spans,
    )


@functools.lru_cache(256)
def compile_label_matcher(names: frozenset[str]) -> CredentialMatcher:
    """Matches the value after `NAME:` or `NAME=`: a quoted string, an indented block or the rest of the line."""
    label = "|".join(map(re.escape, sorted(names)))
    value = r"""(?:"((?:[^"\\\n]|\\.)+)"|'((?:[^'\\\n]|\\.)+)'|([\[{](?s:.*))|((?:\r?\n[ \t-].*)+)|(\S[^\r\n]*))"""
    return CredentialMatcher([rf"(?:^|\W|\\n)(?i:{label}){_QUOTE}[ \t]*[:=][ \t]*{value}"])
