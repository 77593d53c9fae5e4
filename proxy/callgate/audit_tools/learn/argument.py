"""Aggregates the observed values of one argument, and proposes checks for it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from callgate.audit.records import MASK
from callgate.audit_tools.learn import generalization, sql
from callgate.audit_tools.learn.identifiers import MIN_SAMPLE_SIZE, IdentifierFormat
from callgate.policy.matching.arguments import ARGV_NAMES

MAX_ENUM_VALUES = 12
MAX_LITERAL_VALUES = 24  # The maximum number of literal values listed in addition to a generalized check.
MAX_ENTRIES = 50  # The maximum number of hosts, directories, command prefixes or tables in a check.
MAX_MEMBERS = 40  # An object with more keys is treated as a map with arbitrary keys.
MAX_DEPTH = 4
MIN_AVERAGE_OCCURRENCES = 3  # Free text is treated as an enumeration only if its values average this many occurrences.
MIN_CLOSED_SET_OCCURRENCES = 10  # Identifiers that average this many occurrences are a closed set.
MIN_GENERATED_VALUES = 3  # The number of distinct values, such as `ORD-7`, that make an `_id` an open set.
MAX_OUTLIER_RATIO = 0.1  # The maximum share of an identifier's values that may lack its syntax.

NAME = re.compile(r"[\w$@:/-]{1,64}")
FREE_NAME = re.compile(r"(?:query|subject|title|body|content|text|message|description|prompt|pattern|reason|string)$")
DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d")
IDENTIFIER = re.compile(r"(?:^|[_-])(?i:(?:uu)?ids?)$|I[dD]s?$")
PORT = re.compile(r"(?:^|[_-])(?i:port)$")
PERSONAL_NAME = re.compile(r"(?:first|last|middle|given|family|full|sur)[_-]?name$")
# An attacker's value for one of these has the same format as a legitimate one, so a list is retained if possible.
SENSITIVE_NAME = re.compile(
    r"recipient|payee|beneficiary|iban|account|wallet|phone|password|secret|token|(?:^|[_-])to(?:$|[_-])"
)

Scalar = str | bool | int | float
Checks = dict[str, Any]
type OpenSets = Mapping[str, Sequence[IdentifierFormat]]
"""The formats of the identifiers that are an open set in some tool, by argument name."""


@dataclass
class ArgumentBudget:
    arguments: int = 3000


class Proposal(NamedTuple):
    key: tuple[str, ...]
    checks: Checks | None
    remark: str = ""
    example: Any = None
    """A value that passes the checks, if there is one."""


class BoundedValueSet:
    """A set with a maximum size, in which True and 1 are distinct."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self.overflow_count = 0
        self._seen: dict[tuple[bool, Scalar], None] = {}

    def add(self, value: Scalar) -> None:
        key = isinstance(value, bool), value
        if key in self._seen or (len(self._seen) < self._max_size and _is_quotable(value)):
            self._seen[key] = None
        else:
            self.overflow_count += 1

    def to_sorted_list(self) -> list[Scalar]:
        return sorted((value for _, value in self._seen), key=lambda value: (isinstance(value, str), value))


class ArgumentProfile:
    def __init__(self, name: str, depth: int = 0) -> None:
        self._name = name
        self._depth = depth
        self._implied_check = generalization.infer_check_from_name(name)
        self.occurrence_count = 0
        self._objects = 0
        self._values = 0
        self._masked = 0
        self._unsupported_count = 0
        self._generalized_count = 0
        self._numbers = 0
        self._members: dict[str, ArgumentProfile] = {}
        self._has_unnamed = False
        self._all = BoundedValueSet(MAX_ENUM_VALUES)
        self._literal_values = BoundedValueSet(MAX_LITERAL_VALUES)
        self._entries: dict[str, set[str]] = {}
        self._dialects: set[str] = set()
        self._range: tuple[float, float] | None = None
        self._example: Any = None
        self._format = IdentifierFormat()
        self._identifier_count = 0
        self._code_count = 0
        self._outliers = BoundedValueSet(MAX_LITERAL_VALUES)
        self._identifier_example: str | None = None

    def observe_value(self, value: Any, budget: ArgumentBudget) -> None:
        if value is None or value == []:
            return
        self.occurrence_count += 1
        if isinstance(value, dict):
            self._objects += 1
            for name, member in value.items():
                self._observe_member(name, member, budget)
        elif not isinstance(value, list):
            self._observe_scalar(value)
        elif all(isinstance(item, dict) for item in value):
            for item in value:
                self._observe_member("*", item, budget, listed=True)
        elif self._name not in ARGV_NAMES:
            for item in value:
                self._observe_scalar(item)
        elif all(isinstance(word, str) for word in value):
            self._observe_scalar(" ".join(value), argv=value)
        else:
            self._unsupported_count += 1

    def _observe_member(self, name: str, value: Any, budget: ArgumentBudget, listed: bool = False) -> None:
        if not (listed or NAME.fullmatch(name)):
            self._has_unnamed = True
        elif name in self._members:
            self._members[name].observe_value(value, budget)
        elif budget.arguments and len(self._members) < MAX_MEMBERS and self._depth < MAX_DEPTH:
            budget.arguments -= 1
            self._members[name] = ArgumentProfile(name, self._depth + 1)
            self._members[name].observe_value(value, budget)
        else:
            self._has_unnamed = True

    def _observe_scalar(self, value: Any, argv: list[str] | None = None) -> None:
        if not isinstance(value, Scalar):
            self._unsupported_count += 1
            return
        if isinstance(value, str) and MASK in value:
            self._masked += 1
            return
        self._values += 1
        self._all.add(value)
        if isinstance(value, str) and not DATE.match(value) and self._format.add_value(value):
            self._identifier_count += 1
            self._code_count += any(map(str.isdigit, value))
            self._identifier_example = self._identifier_example or value
        else:
            self._outliers.add(value)
        shape = generalization.generalize_value(value, self._implied_check, argv) if isinstance(value, str) else None
        self._generalized_count += shape is not None
        if shape and shape.entries and self._add_entries(shape):
            if shape.dialect and shape.dialect not in self._dialects:
                self._dialects.add(shape.dialect)
                if sql.select_dialect(self._dialects) == shape.dialect:
                    self._example = None  # The example must parse in the selected dialect.
            if self._example is None and _is_quotable(value):
                self._example = argv or value
            return
        self._literal_values.add(value)
        if not isinstance(value, str | bool) and _is_quotable(value):
            self._numbers += 1
            low, high = self._range or (value, value)
            self._range = min(low, value), max(high, value)

    def _add_entries(self, shape: generalization.Generalization) -> bool:
        entries = self._entries.setdefault(shape.check, set())
        if entries.issuperset(shape.entries):
            return True
        if shape.check == "inside":
            if any(generalization.is_within(shape.entries[0], directory) for directory in entries):
                return True
            if len(entries) >= MAX_ENTRIES and not self._literal_values.overflow_count:
                entries = self._entries["inside"] = generalization.merge_directories(entries, MAX_ENTRIES // 2)
        if len(entries) >= MAX_ENTRIES:
            return False
        entries.update(shape.entries)
        return True

    def iter_open_sets(self) -> Iterator[tuple[str, IdentifierFormat]]:
        """Yields the name and format of each nested argument whose values are an open set of identifiers."""
        if self._is_identifier() and self._is_open_set():
            yield self._name, self._format
        for member in self._members.values():
            yield from member.iter_open_sets()

    def _is_identifier(self) -> bool:
        if FREE_NAME.search(self._name.lower()) or self._generalized_count or not self._identifier_count:
            return False
        # Capital letters of one length are codes (JFK), and those of several lengths are words (GET, DELETE).
        is_identifier = IDENTIFIER.search(self._name) or self._format.is_uppercase_code
        count = self._identifier_count if is_identifier else self._code_count
        return count >= (1 - MAX_OUTLIER_RATIO) * self._values

    def _is_open_set(self) -> bool:
        """Returns whether the values are too many to list, or varied enough that new ones are expected."""
        values = self._all.to_sorted_list()
        is_generated = IDENTIFIER.search(self._name) and not all(str(value).isdigit() for value in values)
        is_varied = len(values) >= (MIN_GENERATED_VALUES if is_generated else MIN_SAMPLE_SIZE)
        return bool(self._all.overflow_count) or (is_varied and not self._requires_list())

    def _requires_list(self) -> bool:
        is_closed = self._values >= MIN_CLOSED_SET_OCCURRENCES * len(self._all.to_sorted_list())
        return not self._all.overflow_count and (is_closed or bool(SENSITIVE_NAME.search(self._name.lower())))

    def _select_format(self, open_sets: OpenSets) -> IdentifierFormat | None:
        """Returns the format to require, or None for a closed set.

        A rarely called tool has few values, so it uses the format in `open_sets` that all of them match.
        """
        if not self._is_identifier():
            return None
        if not (self._all.overflow_count or self._requires_list()):
            values = self._all.to_sorted_list()
            for shared_format in open_sets.get(self._name, ()):
                if all(map(shared_format.matches_value, values)):
                    return shared_format
        return self._format if self._is_open_set() else None

    def propose_checks(
        self, open_sets: OpenSets, key: tuple[str, ...] = (), optional: bool = False
    ) -> Iterator[Proposal]:
        if not self._members and not self._objects and not self._has_unnamed:
            proposal = self._propose_scalar_check(key, open_sets)
            yield (
                proposal._replace(checks=proposal.checks | {"optional": True})
                if proposal.checks and optional
                else proposal
            )
        elif self._values or self._unsupported_count or self._masked or ("*" in self._members and self._objects):
            yield Proposal(key, None, "values of several kinds")
        else:
            if self._has_unnamed:
                yield Proposal((*key, "…"), None, "names that are too many or too odd to list")
            for name, member in self._members.items():
                yield from member.propose_checks(
                    open_sets, (*key, name), optional or (name != "*" and member.occurrence_count < self._objects)
                )

    def _propose_scalar_check(self, key: tuple[str, ...], open_sets: OpenSets) -> Proposal:
        if not self.occurrence_count:
            return Proposal(key, {"one_of": []}, "always empty")
        if not self._values and self._masked and self._implied_check:
            # Fail closed: an unchecked command, path, URL or SQL argument would allow far more than was observed.
            return Proposal(key, {"one_of": []}, self._describe_uncovered(self._unsupported_count))
        if not self._values:
            return Proposal(key, None, "masked in the log" if self._masked else "nested lists")
        if self._generalized_count > (0 if self._implied_check else self._values / 2):
            return self._propose_generalized_check(key)
        if identifier_format := self._select_format(open_sets):
            return self._propose_format_check(key, identifier_format)
        if PERSONAL_NAME.search(self._name.lower()):
            return Proposal(key, None, "personal names")
        values = self._all.to_sorted_list()
        is_small = not self._all.overflow_count and not self._unsupported_count
        if self._range and self._numbers == self._values and IDENTIFIER.search(self._name) and self._is_open_set():
            # Future serial numbers will exceed the observed range.
            return Proposal(key, {"at_least": min(0, self._range[0])}, "any numeric identifier", self._range[0])
        is_listed = is_small and (IDENTIFIER.search(self._name) or PORT.search(self._name))
        is_quantity = self._numbers == self._values and not is_listed
        if self._range and is_quantity:
            low, high = self._range
            return Proposal(
                key, {"at_least": low, "at_most": high}, self._describe_uncovered(self._unsupported_count), low
            )
        if values and all(DATE.match(str(value)) for value in values):
            return Proposal(key, None, "dates or times")  # Future values will differ.
        is_free = FREE_NAME.search(self._name.lower()) or any(re.search(r"\s", str(value)) for value in values)
        if not is_small or (is_free and self._values < MIN_AVERAGE_OCCURRENCES * len(values)):
            return Proposal(key, None, "free text" if is_free or not values else "too many different values")
        checks = {"one_of": values} if len(values) > 1 else {"equals": values[0]}
        return Proposal(key, checks, self._describe_uncovered(0), values[0])

    def _propose_format_check(self, key: tuple[str, ...], identifier_format: IdentifierFormat) -> Proposal:
        checks = identifier_format.build_checks()
        if outliers := self._outliers.to_sorted_list():
            checks = {"any_of": [checks, {"one_of": outliers}]}
        remark = self._describe_uncovered(self._outliers.overflow_count + self._unsupported_count)
        return Proposal(key, checks, remark, self._identifier_example)

    def _propose_generalized_check(self, key: tuple[str, ...]) -> Proposal:
        """Returns a generalized check, even if it rejects some observed values. `remark` counts those values."""
        entries = {check: found for check, found in self._entries.items() if found}
        if "inside" in entries:
            entries["inside"] = generalization.merge_directories(entries["inside"], generalization.MAX_DIRECTORIES)
        options: list[Checks] = [
            {check: self._build_check_setting(check, found)} for check, found in sorted(entries.items())
        ]
        exact = self._literal_values.to_sorted_list()
        if exact or not options:
            options.append({"one_of": exact})
        checks = options[0] if len(options) == 1 else {"any_of": options}
        example = next(iter(exact), None) if self._example is None else self._example
        if "runs" in entries and example is self._example is not None:
            from callgate.audit_tools.learn.commands import allows_command

            example = (
                example if allows_command(entries["runs"], example) else None
            )  # The full prefix list may reject it.
        return Proposal(
            key,
            checks,
            self._describe_uncovered(self._literal_values.overflow_count + self._unsupported_count),
            example,
        )

    def _build_check_setting(self, check: str, entries: set[str]) -> Any:
        if check == "read_only_sql":
            return {"dialect": sql.select_dialect(self._dialects), "tables": sorted(entries)}
        return sorted(entries)

    def _describe_uncovered(self, others: int) -> str:
        parts = [f"{self._masked} masked"] * bool(self._masked) + [f"{others} too long or varied"] * bool(others)
        return f"values not learned: {', '.join(parts)}" if parts else ""


def _is_quotable(value: Scalar) -> bool:
    if isinstance(value, str):
        return len(value) <= generalization.MAX_VALUE_LENGTH and not re.search(r"[\ud800-\udfff]", value)
    return value == 0 or 1e-30 < abs(value) < 1e30
