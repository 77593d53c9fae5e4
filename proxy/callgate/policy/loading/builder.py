"""Builds a policy's rules and settings from its files, after variable expansion."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from callgate.policy.evaluation.context import RuleSettings
from callgate.policy.evaluation.history import TrustedTools
from callgate.policy.evaluation.rules import DEFAULT, Policy, Rule, RuleScope, build_rule
from callgate.policy.loading.namespaces import build_namespace
from callgate.policy.loading.sources import FileScope, Source
from callgate.policy.matching import pathnames
from callgate.policy.schema.errors import RuleError
from callgate.policy.schema.policy_file import PolicyFile, RuleEntry
from callgate.redaction import SecretPattern
from callgate.text import escape_unprintable


def compute_digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class PolicyBuilder:
    def __init__(self, root_scope: FileScope, cwd: str) -> None:
        self._root_scope = root_scope
        self._cwd = cwd
        self._files = {scope: scope.expand_file() for scope in root_scope.walk_includes()}
        self._short_names = _compute_short_names([scope.source for scope in self._files])
        self._namespaces = {scope: build_namespace(scope, file) for scope, file in self._files.items()}
        self.root_file = self._files[root_scope]

    def build_policy(self) -> Policy:
        for scope, file in self._files.items():
            _reject_relative_directories(scope, file)
        settings = self._build_settings(self._root_scope, None)
        rules = self._build_rules(RuleScope(settings, self._namespaces[self._root_scope]))
        for scope in self._files:
            scope.reject_misspelled_overrides()
        own = self.root_file
        redact = self._build_secret_patterns()
        semantics = [
            [own.default, own.mode, own.on_deny, own.undeclared, *({own.on_pending} - {"error"})],
            _serialize_settings(settings),
            [semantics for semantics, _ in rules],
            [[entry.pattern, entry.kind] for entry in redact],
        ]
        return Policy(
            hash=compute_digest(semantics),
            rules=tuple(rule for _, rule in rules),
            default=own.default,
            mode=own.mode,
            on_deny=own.on_deny,
            on_pending=own.on_pending,
            undeclared=own.undeclared,
            settings=settings,
            vars=self._root_scope.get_variables(),
            redact=redact,
            expanded_files=tuple(self._files.values()),
            lookups=tuple(lookup for each in self._namespaces.values() for lookup in each.lookups.values()),
        )

    def _build_settings(self, scope: FileScope, outer: RuleSettings | None) -> RuleSettings:
        """Returns the settings of the root file or of a confined include. `outer` settings take precedence."""
        directories = self._merge_inherited(scope, _get_directories)
        trust = self._merge_inherited(scope, lambda file: file.trust)
        outer = outer or RuleSettings()
        return RuleSettings(
            trust=TrustedTools(trust | outer.trust.entries),
            workdir=outer.workdir or directories.get("workdir"),
            home=outer.home or directories.get("home"),
        )

    def _merge_inherited(self, scope: FileScope, settings: Callable[[PolicyFile], Mapping[str, Any]]) -> dict[str, Any]:
        """Merges a file's settings over those of its includes, independently of include order."""
        own = dict(settings(self._files[scope]))
        merged: dict[str, Any] = {}
        for entry, include in zip(self._files[scope].include, scope.includes, strict=True):
            inherited = {} if entry.is_confined else self._merge_inherited(include, settings)
            for key, value in inherited.items():
                if key not in own and merged.setdefault(key, value) != value:
                    cause = f"included files have conflicting values for `{key}`; set it in this file"
                    raise scope.document.build_error(("include",), cause)
        return merged | own

    def _walk_scopes(self, scope: FileScope, rule_scope: RuleScope) -> Iterator[tuple[FileScope, RuleScope]]:
        yield scope, rule_scope
        for entry, include in zip(self._files[scope].include, scope.includes, strict=True):
            inner = replace(
                rule_scope,
                namespace=self._namespaces[include],
                is_watched=rule_scope.is_watched or entry.mode == "watch",
            )
            if entry.who:
                inner = replace(inner, callers=(*rule_scope.callers, entry.who))
            if entry.is_confined:
                inner = replace(inner, settings=self._build_settings(include, rule_scope.settings))
            yield from self._walk_scopes(include, inner)

    def _build_rules(self, root_rule_scope: RuleScope) -> list[tuple[str, Rule]]:
        """Returns each rule with a digest of its semantics."""
        rules: dict[tuple[Path, int, str], tuple[str, Rule]] = {}
        id_locations: dict[str, tuple[Path, int]] = {DEFAULT: (Path(), 0)}
        limits: dict[str, list[str]] = {}
        # Watched files come last, so that a watched copy of a file never takes an id from an enforced rule.
        for scope, rule_scope in sorted(
            self._walk_scopes(self._root_scope, root_rule_scope), key=lambda found: found[1].is_watched
        ):
            real_path = scope.source.real_path
            settings = compute_digest(_serialize_settings(rule_scope.settings))
            callers = [who.model_dump(exclude_unset=True) for who in rule_scope.callers]
            for index, (entry, name, line) in enumerate(self._iter_rule_entries(scope)):
                if id_locations.setdefault(name, (real_path, index)) != (real_path, index):
                    raise scope.document.build_error(
                        ("rules", index, "id"), f"the id `{escape_unprintable(name)}` is already in use"
                    )
                try:
                    rule = build_rule(entry, name, scope.source.format_name(self._cwd), line, rule_scope)
                except RuleError as error:
                    raise scope.document.build_error(("rules", index, *error.location), error.cause) from None
                if (own_name := _assign_rate_limit_id(rule, entry, limits)) != name:
                    rule = build_rule(entry, own_name, rule.file, line, rule_scope)
                entry_data = entry.model_dump(exclude_unset=True)
                semantics = compute_digest([entry_data, rule.variables, settings, callers, rule_scope.is_watched])
                rules.setdefault((real_path, index, semantics), (semantics, rule))  # A file may be included twice.
        return list(rules.values())

    def _iter_rule_entries(self, scope: FileScope) -> Iterator[tuple[RuleEntry, str, int]]:
        """Yields each rule entry of `scope` with its id and line number."""
        rules_per_line: Counter[int] = Counter()
        short_name = self._short_names[scope.source.real_path]
        for index, entry in enumerate(self._files[scope].rules):
            line = scope.document.get_line(("rules", index))
            rules_per_line[line] += 1
            default_id = f"{short_name}:{line}"
            yield (
                entry,
                entry.id or (default_id if rules_per_line[line] == 1 else f"{default_id}#{rules_per_line[line]}"),
                line,
            )

    def _build_secret_patterns(self) -> tuple[SecretPattern, ...]:
        patterns = set()
        for scope, file in self._files.items():
            for index, entry in enumerate(file.redact):
                try:
                    patterns.add(SecretPattern(entry.pattern, entry.kind))
                except ValueError as error:
                    raise scope.document.build_error(
                        ("redact", index), f"`redact`: {escape_unprintable(str(error), 300)}"
                    ) from None
        return tuple(sorted(patterns, key=lambda entry: (entry.kind, entry.pattern)))


def _assign_rate_limit_id(rule: Rule, entry: RuleEntry, limits: dict[str, list[str]]) -> str:
    """Returns a distinct id for each copy of `rule` whose variables change its rate limit, since counters are keyed by
    id.

    `limits` maps each id to the digests of the rate limits seen under it.
    """
    if not (rule.limit and entry.rate_limit):
        return rule.id
    limit = compute_digest(
        [entry.rate_limit.model_dump(), [expression.variables for expression in rule.limit.expressions]]
    )
    known = limits.setdefault(rule.id, [])
    if limit not in known:
        known.append(limit)
    number = known.index(limit) + 1
    return rule.id if number == 1 else f"{rule.id}~{number}"


def _serialize_settings(settings: RuleSettings) -> list[Any]:
    return [settings.trust.entries, settings.workdir, settings.home]


def _get_directories(file: PolicyFile) -> dict[str, str]:
    configured = {"workdir": file.workdir, "home": file.home[0] if file.home else None}
    return {key: directory for key, directory in configured.items() if directory is not None}


def _reject_relative_directories(scope: FileScope, file: PolicyFile) -> None:
    for key, directory in _get_directories(file).items():
        if pathnames.normalize_absolute(directory) is None:
            raise scope.document.build_error((key,), f"`{key}` must be an absolute path, such as /srv/app or $cwd")


def _compute_short_names(sources: list[Source]) -> dict[Path, str]:
    """Returns the shortest unique path suffix of each file."""
    paths = {source.real_path: source.document.path for source in reversed(sources)}
    presets = {source.real_path: f"preset:{source.preset}" for source in sources if source.preset}
    names = dict(presets)
    for real in paths.keys() - presets.keys():
        parts = paths[real].parts
        others = [path.parts for key, path in paths.items() if key not in (real, *presets)]
        length = next(
            index for index in range(1, len(parts) + 1) if all(other[-index:] != parts[-index:] for other in others)
        )
        names[real] = "/".join(parts[-length:])
    return names
