"""The record filter that the admin API and the audit commands share."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from callgate.audit.outcomes import classify_outcome, is_repeated_release
from callgate.audit.reading.approvals import OUTCOME_BY_EVENT
from callgate.audit.records import Record

TOP_LEVEL_AGENT = "-"
"""Selects the records of the top-level policy, which have no `agent`."""

WILDCARD = re.compile(r"\[.*\]|[*?]", re.DOTALL)

Prefilter = list[set[bytes]]
"""Sets of substrings, most selective first. The line of a matching record contains a member of each set."""

_OUTCOME_SUBSTRINGS = {  # Any other outcome is a value of `approval`.
    "allowed": {b'"verdict":"allow"'},
    "watched": {b'"watched":{', b'"verdict":"deny"', b'"verdict":"ask"', b'"verdict":"incomplete"'},
    "denied": {b'"verdict":"deny"', b'"approval":"denied"'},
    "withheld": {b'"released":false', b'"approval":"approved"'},
    "cut_off": {b'"verdict":"incomplete"'},
}


@dataclass(frozen=True, kw_only=True)
class RecordFilter:
    """Each sequence contains alternative names or globs. An empty sequence matches every record."""

    types: Sequence[str] = ()
    agents: Sequence[str] = ()
    users: Sequence[str] = ()
    sessions: Sequence[str] = ()
    requests: Sequence[str] = ()
    tools: Sequence[str] = ()
    rules: Sequence[str] = ()
    """Also matches watched rules."""
    verdicts: Sequence[str] = ()
    outcomes: Sequence[str] = ()
    since_ms: float = 0
    until_ms: float = math.inf
    merges_attempts: bool = False
    """Selects one record for each call: none that a retry supersedes or a receipt covers. `pending` is resolved."""

    def matches_record(self, record: Record) -> bool:
        return (
            self.since_ms <= record["timestamp"] < self.until_ms
            and all(_matches_field(record, name, globs) for name, globs in self._list_field_globs())
            and (not self.rules or any(_matches_any_glob(rule, self.rules) for rule in _list_rules(record)))
            and (not self.outcomes or (record["type"] == "tool_use" and classify_outcome(record) in self.outcomes))
            and not (self.merges_attempts and is_repeated_release(record))
        )

    def build_prefilter(self, *, has_withheld_calls: bool = False) -> Prefilter:
        """Returns the prefilter. `has_withheld_calls` says that an `error` record may correct any call's release."""
        prefilter = [
            _encode_globs(f'"{name}":', globs)
            for name, globs in self._list_field_globs()
            if not (name == "agent" and TOP_LEVEL_AGENT in globs)
        ]
        if self.rules:
            prefilter.insert(bool(self.requests or self.sessions), _encode_globs("", self.rules))
        if self.outcomes and not has_withheld_calls:
            substrings = (_OUTCOME_SUBSTRINGS.get(each, {f'"approval":"{each}"'.encode()}) for each in self.outcomes)
            is_resolution = self.merges_attempts and not set(self.outcomes).isdisjoint(OUTCOME_BY_EVENT.values())
            pending = {b'"approval":"pending"'} if is_resolution else set()
            prefilter.insert(bool(self.requests or self.sessions), pending.union(*substrings))
        return prefilter

    def _list_field_globs(self) -> list[tuple[str, Sequence[str]]]:
        globs_by_field = (
            ("request_id", self.requests),
            ("session_id", self.sessions),
            ("user", self.users),
            ("tool_name", self.tools),
            ("verdict", self.verdicts),
            ("agent", self.agents),
            ("type", self.types),
        )
        return [(name, globs) for name, globs in globs_by_field if globs]


def is_reclaimed_by(call: Record, record: Record) -> bool:
    """Returns whether `record` says that the request of the `tool_use` record `call` did not use its approval."""
    return record.get("event") == "reclaimed" and all(
        record.get(name) == call.get(name) for name in ("request_id", "question")
    )


def is_withheld_by(call: Record, record: Record) -> bool:
    """Returns whether `record` of the same request voids the release in the `tool_use` record `call`."""
    return call["index"] in record.get("withheld", ()) or is_reclaimed_by(call, record)


def _matches_field(record: Record, name: str, globs: Sequence[str]) -> bool:
    if name not in record:
        return name == "agent" and TOP_LEVEL_AGENT in globs
    return _matches_any_glob(record[name], globs)


def _list_rules(record: Record) -> list[str]:
    return [*record.get("rules", ()), *record.get("watched", {}).get("rules", ())]


def _matches_any_glob(value: object, globs: Sequence[str]) -> bool:
    return isinstance(value, str) and any(value == glob or fnmatchcase(value, glob) for glob in globs)


def _encode_globs(key: str, globs: Sequence[str]) -> set[bytes]:
    """Returns JSON text that each glob's matches contain. `key` precedes the value, and is empty for a rule."""
    substrings = set()
    for glob, is_ascii in itertools.product(globs, (True, False)):  # A tool such as jq rewrites escapes as UTF-8.
        prefix, *others = (json.dumps(each, ensure_ascii=is_ascii)[1:-1] for each in WILDCARD.split(glob))
        if not others:
            substrings.add(f'{key}"{prefix}"')
        elif prefix:
            substrings.add(f'{key}"{prefix}')
        else:
            substrings.add(max(others, key=len) or key or '"rules":')
    return {substring.encode(errors="replace") for substring in substrings}
