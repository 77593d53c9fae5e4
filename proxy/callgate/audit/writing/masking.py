"""Masks credentials and the `audit.mask` paths in a record's content."""

import bisect
import itertools
import json
import math
from collections.abc import Iterable
from typing import Any

import jiter
from structlog.typing import EventDict

from callgate.audit.records import MASK, truncate_text
from callgate.audit.writing import credentials
from callgate.audit.writing.credentials import SECRET_NAME, SECRET_VARIABLE, SpanFinder

# These limit the time spent on one record. Content past a limit is masked without being scanned.
MAX_VALUES = 20_000
MAX_SECRETS = 2_000
MAX_SCANNED_BYTES = 2**28  # In bytes. The search for each credential may read the whole text.
MAX_DEPTH = 64

KeyPath = tuple[str, ...]
PathPatterns = frozenset[tuple[str, ...]]


class Masker:
    """A structlog processor that masks copies of the content fields, and lists the affected paths under `masked`."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._patterns = frozenset(tuple(path.casefold().split(".")) for path in paths)

    def mask_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        masked: dict[str, Any] = _RecordMasker().mask_value(arguments, (), self._patterns)
        return masked

    def __call__(self, _logger: object, _method: str, record: EventDict) -> EventDict:
        record_masker = _RecordMasker()
        if "input" in record:
            record["input"] = record_masker.mask_value(record["input"], (), self._patterns)
        if "lookups" in record:
            record["lookups"] = self._mask_lookups(record["lookups"], record_masker)
        if "argument_names" in record:
            record["argument_names"] = [record_masker.mask_text(name) for name in record["argument_names"]]
        for field in ("output", "content", "covers", "claims"):
            if field in record:
                record[field] = record_masker.mask_value(record[field], (field,), self._patterns)
        if record_masker.masked_paths:
            record["masked"] = list(dict.fromkeys(record_masker.masked_paths))
        return record

    def _mask_lookups(self, lookups: list[EventDict], record_masker: _RecordMasker) -> list[EventDict]:
        """Applies the `audit.mask` paths at any depth, since a request or response may nest an argument."""
        patterns = frozenset(("**", *pattern) for pattern in self._patterns)
        has_masked_input = bool(record_masker.masked_paths)  # A lookup's argument may be a copy under another name.
        masked_lookups: list[EventDict] = []
        for index, lookup in enumerate(lookups):
            values = {field: lookup[field] for field in ("arguments", "result") if field in lookup}
            if has_masked_input:
                values["arguments"] = MASK
            masked_values = {
                field: record_masker.mask_value(value, ("lookups", str(index), field), patterns)
                for field, value in values.items()
            }
            masked_lookups.append({**lookup, **masked_values})
        return masked_lookups


class _RecordMasker:
    """Masks one record. `patterns` holds the unmatched suffixes of the `audit.mask` paths at the current key path."""

    def __init__(self) -> None:
        self.masked_paths: list[str] = []
        self._remaining_values = MAX_VALUES
        self._remaining_secrets = MAX_SECRETS

    def mask_value(self, value: Any, key_path: KeyPath, patterns: PathPatterns) -> Any:
        if _is_path_matched(patterns) or (isinstance(value, float) and not math.isfinite(value)):
            return self._mask_entire_value(key_path)
        if isinstance(value, str):
            return self._mask_string(value, key_path, patterns)
        if not isinstance(value, dict | list):
            return value
        if len(value) > self._remaining_values or len(key_path) > MAX_DEPTH:
            return self._mask_entire_value(key_path)
        self._remaining_values -= len(value)
        if isinstance(value, list):
            return self._mask_list(value, key_path, patterns)
        return self._mask_object(value, key_path, patterns)

    def _mask_list(self, items: list[Any], key_path: KeyPath, patterns: PathPatterns) -> list[Any]:
        secret_indexes = _find_secret_argv_indexes(items)
        masked = []
        for index, item in enumerate(items):
            child_path = (*key_path, str(index))
            # A pattern may omit the list index or match it.
            masked_item = self.mask_value(item, child_path, patterns | _advance_patterns(patterns, str(index)))
            is_exposed = index in secret_indexes and masked_item is item
            masked.append(self._mask_entire_value(child_path) if is_exposed else masked_item)
        return masked

    def _mask_object(self, members: dict[str, Any], key_path: KeyPath, patterns: PathPatterns) -> dict[str, Any]:
        is_secret_pair = _is_secret_pair(members, patterns)
        masked = {}
        for key, value in members.items():
            name = self.mask_text(key)
            child_path = (*key_path, truncate_text(name, 64))
            is_secret = SECRET_NAME.search(key[-32:]) or (is_secret_pair and key.lower().endswith("value"))
            if name is not key or (is_secret and value and value is not True):
                masked[name] = self._mask_entire_value(child_path)
            else:
                masked[name] = self.mask_value(value, child_path, _advance_patterns(patterns, key.casefold()))
        return masked

    def _mask_string(self, value: str, key_path: KeyPath, patterns: PathPatterns) -> Any:
        """Masks a string. `patterns` continue into JSON text; in other text, their last names match as labels."""
        if patterns and value.lstrip()[:1] in ("{", "["):
            if value.count(",") + value.count("[") > self._remaining_values:
                return self._mask_entire_value(key_path)
            if (data := _parse_json(value)) is not None:
                before = len(self.masked_paths)
                data = self.mask_value(data, key_path, patterns)
                return value if len(self.masked_paths) == before else json.dumps(data, ensure_ascii=False)
        text = self.mask_text(value)
        if names := _get_last_names(patterns):
            text = self._replace_matches(credentials.compile_label_matcher(names).find_spans, text)
        return value if text is value else self._record_masked_path(key_path, text)

    def mask_text(self, text: str) -> str:
        """Returns `text` with credentials masked, or the same object if it has none."""
        for find_spans in credentials.get_credential_finders() if len(text) >= 8 else ():
            text = self._replace_matches(find_spans, text)
        return text

    def _replace_matches(self, find_spans: SpanFinder, text: str) -> str:
        data = text.encode("utf-8", "surrogatepass")
        max_matches = min(self._remaining_secrets, MAX_SCANNED_BYTES // (len(data) + 1))
        segments = []
        position = 0
        for start, end in itertools.islice(find_spans(data), max_matches + 1):
            segments.append(data[position:start])
            position = end
        if not segments:
            return text
        rest = data[position:] if len(segments) <= max_matches else b""
        self._remaining_secrets = max(0, self._remaining_secrets - len(segments))
        return MASK.encode().join([*segments, rest]).decode("utf-8", "surrogatepass")

    def _mask_entire_value(self, key_path: KeyPath) -> Any:
        is_object = key_path in ((), ("claims",))  # The schema requires objects at these two paths.
        return self._record_masked_path(key_path, {MASK: MASK} if is_object else MASK)

    def _record_masked_path(self, key_path: KeyPath, value: Any) -> Any:
        self.masked_paths.append(truncate_text(".".join(key_path)) or "*")
        return value


def _find_secret_argv_indexes(items: list[Any]) -> set[int]:
    """Returns the indexes of the argv elements that preceding options identify as credentials."""
    if not all(isinstance(item, str) for item in items) or not any(item.startswith("-") for item in items):
        return set()
    words = [item[:200].encode(errors="replace") for item in items[:200]]
    line = b" ".join(words)
    starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))
    found = (start for find_spans in credentials.get_credential_finders() for start, _ in find_spans(line))
    return {bisect.bisect_right(starts, start) - 1 for start in found}


def _is_secret_pair(members: dict[str, Any], patterns: PathPatterns) -> bool:
    """Returns whether `members` is a pair such as `{name: DB_PASSWORD, value: ...}`, as in header lists."""
    names = (name for key, name in members.items() if isinstance(name, str) and key.lower().endswith(("name", "key")))
    return any(
        SECRET_NAME.search(name[-32:])
        or SECRET_VARIABLE.search(name[-32:])
        or _is_path_matched(_advance_patterns(patterns, name.casefold()))
        for name in names
    )


def _parse_json(text: str) -> Any:
    try:
        return jiter.from_json(text.encode(), catch_duplicate_keys=True)
    except ValueError:
        return None


def _is_path_matched(patterns: PathPatterns) -> bool:
    return () in patterns or ("**",) in patterns


def _get_last_names(patterns: PathPatterns) -> frozenset[str]:
    named = ([step for step in pattern if step not in ("*", "**")] for pattern in patterns)
    return frozenset(steps[-1] for steps in named if steps)


def _advance_patterns(patterns: PathPatterns, key: str) -> PathPatterns:
    """Returns the suffixes of `patterns` that remain after descending into `key`."""
    if not patterns:
        return patterns
    deep = {pattern for pattern in patterns if pattern[:1] == ("**",)}
    current_patterns = patterns | {pattern[1:] for pattern in deep}
    return frozenset(deep | {pattern[1:] for pattern in current_patterns if pattern[:1] in (("*",), (key,))})
