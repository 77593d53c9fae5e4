"""The registry of checks, by policy key.

A new check needs a factory function, an entry here, and a field in `Checks`. The factory takes the key's setting and
returns a `Check`, or raises ValueError. It imports heavy libraries lazily, so that only policies that use it load them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from callgate.policy.checks import (
    addresses,
    emails,
    json_schema,
    named_paths,
    paths,
    patterns,
    programs,
    provenance,
    sql,
    urls,
    values,
)
from callgate.policy.checks.base import Check


@dataclass(frozen=True, slots=True)
class CheckKind:
    build: Callable[..., Check]
    """The factory. A setting that consists of nested checks is passed as one `Check`."""
    description: str
    """Describes a passing value in a reason. `{}` is replaced with the description of the nested checks."""
    is_slow: bool = False
    """True if it may take more than microseconds on a small value, so that it never runs on the event loop."""
    slow_pattern: re.Pattern[str] | None = None
    """Makes the check slow only for a call whose argument text matches."""
    takes_workdir: bool = False
    """True if the factory takes the policy's `workdir` after the setting."""


def _declare_shell_check(name: str, description: str) -> CheckKind:
    """Returns the entry of the shell check `name`. The parser is imported only if a policy uses the check."""

    def build_check(setting: object) -> Check:
        from callgate.policy.checks.shell.checks.registry import BUILDERS

        return BUILDERS[name](setting)

    return CheckKind(build_check, description, is_slow=True)


CHECKS = {
    "equals": CheckKind(values.build_equals_check, "the expected value"),
    "one_of": CheckKind(values.build_one_of_check, "a listed value"),
    "at_least": CheckKind(values.build_at_least_check, "large enough"),
    "at_most": CheckKind(values.build_at_most_check, "small enough"),
    "max_length": CheckKind(values.build_max_length_check, "short enough"),
    "matches": CheckKind(patterns.build_matches_check, "a match for a listed pattern"),
    "contains": CheckKind(patterns.build_contains_check, "text with a listed pattern in it"),
    "inside": CheckKind(paths.build_inside_check, "inside a listed directory", takes_workdir=True),
    "path": CheckKind(paths.build_path_check, "on a list of paths", takes_workdir=True),
    "host": CheckKind(urls.build_host_check, "on a listed host"),
    "public_host": CheckKind(urls.build_public_host_check, "on a public host"),
    "email_domain": CheckKind(emails.build_email_domain_check, "in a listed mail domain"),
    "addresses": CheckKind(addresses.build_addresses_check, "limited to addresses that are {}", is_slow=True),
    "schema": CheckKind(json_schema.build_schema_check, "valid by the schema", is_slow=True),
    "runs": _declare_shell_check("runs", "made of listed commands"),
    "operands": _declare_shell_check("operands", "limited to paths that are {}"),
    "starts": _declare_shell_check("starts", "made of listed commands"),
    "reads": _declare_shell_check("reads", "limited to reading paths that are {}"),
    "writes": _declare_shell_check("writes", "limited to writing paths that are {}"),
    "operand_of": _declare_shell_check("operand_of", "given to a listed command"),
    "mentions": _declare_shell_check("mentions", "text with a listed command in it"),
    "opens": _declare_shell_check("opens", "about a file that is {}"),
    "changes": _declare_shell_check("changes", "a change to a file that is {}"),
    "removes": _declare_shell_check("removes", "the removal of a directory that is {}"),
    "enters": _declare_shell_check("enters", "run in a directory that is {}"),
    "expands": _declare_shell_check("expands", "a use of a variable that is {}"),
    "selects": _declare_shell_check("selects", "aimed at a file that is {}"),
    "patch_paths": CheckKind(programs.build_patch_paths_check, "limited to files that are {}", is_slow=True),
    "names_path": CheckKind(
        named_paths.build_names_path_check, "about a file that is {}", slow_pattern=named_paths.COMMAND_KEY
    ),
    "read_only_sql": CheckKind(sql.build_read_only_sql_check, "SQL that only reads what it may", is_slow=True),
    "comes_from": CheckKind(provenance.build_comes_from_check, "from a listed source", is_slow=True),
    "links_come_from": CheckKind(
        provenance.build_links_come_from_check, "free of links from untrusted sources", is_slow=True
    ),
}
