"""Learns the format of an identifier, such as `ORD-[0-9]{1,8}`, from its observed values."""

import re
from dataclasses import dataclass, field
from typing import Any

MAX_IDENTIFIER_LENGTH = 128
MAX_TEMPLATES = 4  # With more separator sequences, the format is one character class.
MIN_SAMPLE_SIZE = 5  # The number of values from which a constant prefix or length is inferred.

IDENTIFIER = re.compile(r"[#@]?[A-Za-z0-9]+(?:[-_.:/][A-Za-z0-9]+)*")
SEGMENT = re.compile(r"[A-Za-z0-9]+")
CHARACTER_RANGES = {name: re.compile(f"[{name}]") for name in ("A-Z", "a-z", "0-9")}


@dataclass
class _Segment:
    """The observed values of one alphanumeric run."""

    constant: str | None
    ranges: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)

    def add_text(self, text: str) -> None:
        self.constant = text if text == self.constant else None
        self.ranges.update(name for name, pattern in CHARACTER_RANGES.items() if pattern.search(text))
        self.lengths.add(len(text))

    def format_pattern(self, has_sample: bool) -> str:
        # A constant with digits, such as a year, is expected to change. So is the length of a word or a counter.
        if has_sample and self.constant and self.constant.isalpha():
            return self.constant
        is_fixed = has_sample and len(self.lengths) == 1 and self.ranges not in ({"a-z"}, {"0-9"})
        length = max(self.lengths)
        return _format_class(self.ranges) + (f"{{{length}}}" if is_fixed else f"{{1,{2 * length}}}")


@dataclass
class _Template:
    """The identifiers that have one sequence of separators."""

    segments: list[_Segment]
    sample: set[str] = field(default_factory=set)


class IdentifierFormat:
    """Aggregates identifiers in bounded memory. Every value that `add_value` accepts passes `build_checks`."""

    def __init__(self) -> None:
        self._templates: dict[tuple[str, ...], _Template] = {}
        self._has_overflow = False
        self._overall = _Segment(None)
        self._separators: set[str] = set()

    @property
    def is_uppercase_code(self) -> bool:
        return len(self._overall.lengths) == 1 and "a-z" not in self._overall.ranges

    def add_value(self, value: str) -> bool:
        """Adds `value` and returns True, unless it lacks the syntax of an identifier."""
        if len(value) > MAX_IDENTIFIER_LENGTH or not IDENTIFIER.fullmatch(value):
            return False
        separators = tuple(SEGMENT.split(value))
        texts = SEGMENT.findall(value)
        self._overall.add_text(value)
        self._separators.update(separators)
        if separators not in self._templates and len(self._templates) >= MAX_TEMPLATES:
            self._has_overflow = True
            return True
        template = self._templates.setdefault(separators, _Template([_Segment(text) for text in texts]))
        if len(template.sample) < MIN_SAMPLE_SIZE:
            template.sample.add(value)
        for segment, text in zip(template.segments, texts, strict=True):
            segment.add_text(text)
        return True

    def build_checks(self) -> dict[str, Any]:
        if self._has_overflow:
            segment = f"{_format_class(self._overall.ranges)}+"
            prefix = "[#@]?" if self._separators & {"#", "@"} else ""
            separators = "".join(separator for separator in "-_.:/" if separator in self._separators)
            pattern = f"{prefix}{segment}(?:[{separators}]{segment})*"
            return {"matches": pattern, "max_length": 2 * max(self._overall.lengths)}
        patterns = sorted(_format_template(*item) for item in self._templates.items())
        return {"matches": patterns if len(patterns) > 1 else patterns[0]}

    def matches_value(self, value: object) -> bool:
        checks = self.build_checks()
        patterns = [checks["matches"]] if isinstance(checks["matches"], str) else checks["matches"]
        return (
            isinstance(value, str)
            and len(value) <= checks.get("max_length", MAX_IDENTIFIER_LENGTH)
            and any(re.fullmatch(pattern, value) for pattern in patterns)
        )


def _format_template(separators: tuple[str, ...], template: _Template) -> str:
    has_sample = len(template.sample) >= MIN_SAMPLE_SIZE
    return "".join(
        separator.replace(".", "[.]") + segment.format_pattern(has_sample)
        for separator, segment in zip(separators, template.segments, strict=False)
    )


def _format_class(ranges: set[str]) -> str:
    return f"[{''.join(name for name in CHARACTER_RANGES if name in ranges)}]"
