"""Selects the values that a sandbox replaces with stand-ins, so that code which loads its settings still runs."""

import re
from collections.abc import Sequence
from pathlib import Path

from callgate.launch.agents.settings_files import parse_dotenv, read_text
from callgate.launch.sandbox.endpoints import get_host, get_loopback_ports
from callgate.launch.setup import secret_values

SETTINGS_FILE = re.compile(r"\.env([._~-].*)?|.*\.env|\.(dev\.vars|flaskenv|npmrc)")
"""The names of the files that consist of `NAME=value` or `NAME: value` lines."""
URL_CREDENTIAL = re.compile(r"://(?:[^\s:/@]*:)?([^\s/]+)@")
DATABASE_VARIABLE = re.compile(r"(^|_)(DB|DATABASE|POSTGRES|MYSQL|REDIS|MONGO(DB)?)_|^PG", re.I)
PRIVATE_KEY_HEADER = "-----BEGIN [A-Z ]*PRIVATE KEY"
VALUE_PATTERN = (
    r"""((?<=")(?:\\.|[^"\\])+|(?<=')[^']+"""
    rf"|{PRIVATE_KEY_HEADER}[\s\S]*?-----END [A-Z ]*-----"
    r"""|(?<=[:/])[^\s/]+(?=@)|[^\s"'](?:[^\r\n]*\S)?)"""
)
"""A quoted value, a PEM block, a URL's credential, or the rest of the line. It is valid in Python and JavaScript."""


def is_settings_file(path: Path) -> bool:
    return bool(SETTINGS_FILE.fullmatch(path.name)) and path.is_file()


def build_file_pattern(file: Path, endpoints: Sequence[str]) -> str | None:
    """Returns a regex whose group 1 matches each secret value in `file`, or None if it has none to replace.

    The regex contains only setting names, so it can be stored. A value that one of `endpoints` needs is left alone.
    """
    secrets = secret_values.find_in_file(file)
    text = read_text(file)
    prefixes = []
    if re.search(PRIVATE_KEY_HEADER, text):  # Without quotes, the parser sees only the block's first line.
        prefixes.append(rf"""(?:[\w.-]+[ \t]*[=:][ \t]*)?["'`]?(?={PRIVATE_KEY_HEADER})""")
    for name, value in parse_dotenv(text).items():
        if any(secret in value for secret in secrets) and not _is_needed_by_endpoint(name, value, endpoints):
            url_prefix = r"[^\s@]*?://(?:[^\s:/@]*:)?" if _has_secret_only_in_userinfo(value, secrets) else ""
            prefixes.append(rf"""{re.sub(r"([^\w@:-])", r"\\\1", name)}[ \t]*(?:=|:[ \t])[ \t]*["']?{url_prefix}""")
    if any(secret in comment for comment in secret_values.COMMENT.findall(text) for secret in secrets):
        prefixes.append(r"""(?<=#)[ \t"']*""")  # No program needs a comment, so all of them are replaced.
    if not prefixes:
        return None
    return rf"(?:^|[\r\n\ufeff])[ \t#]*(?:export[ \t]+)?(?:{'|'.join(prefixes)}){VALUE_PATTERN}"


def _has_secret_only_in_userinfo(value: str, secrets: set[str]) -> bool:
    remainder = URL_CREDENTIAL.sub("", value, count=1)
    return remainder != value and not any(secret in remainder for secret in secrets)


def _is_needed_by_endpoint(name: str, value: str, endpoints: Sequence[str]) -> bool:
    """Returns whether the setting is the credential of an open endpoint. npm's public registry needs none."""
    if get_loopback_ports(endpoints) and (
        re.search(r"@(localhost|127\.0\.0\.1)(?![\w.-])", value)
        or (DATABASE_VARIABLE.search(name) and "@" not in value)
    ):
        return True
    hosts = {get_host(endpoint) for endpoint in endpoints if "npmjs" not in endpoint.split(".")}
    return not hosts.isdisjoint(re.findall(r"(?:^//|@)([\w.-]+)", f"{name} {value}"))
