"""Collects secret values from the environment and secret files, for exact-match redaction."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from callgate.launch.agents.settings_files import parse_dotenv, read_text

MAX_FILE_BYTES = 2**20
SECRET_NAME = re.compile(
    r"(key|token|secret|password|passwd|passphrase|credentials?)([\d_.-]|$)"
    r"|(^|[_.-])(pass|pwd?|pat|auth|salt|pepper|signing)$",
    re.I,
)
NON_SECRET_NAME = re.compile(
    r"(name|user|host|port|region|zone|bucket|domain|endpoint|ur[il]|file|path|dir|sock|[_.-]id|model|version|env|mode"
    r"|level|type|algorithm|module|class|backend|prefix|header|field|format|method|provider|issuer|audience|scopes?"
    r"|length|ttl|timeout|command|helper)$",
    re.I,
)
"""Suffixes of non-secret settings, such as KEY_FILE or TOKEN_URL, whose values also appear in source code."""
PUBLIC_NAME = re.compile(r"public|publishable|^(old)?pwd$", re.I)
_WORD = r"(?:(?:[A-Z]?[a-z]{1,14}(?:[A-Z][a-z]{2,14})*|[A-Z]{1,12}(?:[a-z]{3,14})?)\d{0,2}|\d{1,8})"
IDENTIFIER = re.compile(rf"@?(?>{_WORD}[._/:,-]{{1,2}})+{_WORD}|[A-Z]?[a-z]{{2,14}}(?:[A-Z][a-z]{{2,14}})+")
"""Joined words, such as a module, a host or a queue name. They occur in source code, unlike a generated secret."""
OPAQUE = re.compile(r"(?!.*(://|@\S+\.))(?![\d.:]+$|[~.]*/)\S{12,}")
"""A long value that is not a URL, email address, number or path. In a .env file, it may be a secret."""
URL_PASSWORD = re.compile(r"://[^\s:/@]*:([^\s/]+)@")
DSN_SECRET = re.compile(
    r"://((?=[a-zA-Z_-]{0,200}\d)[\w-]{16,200})@"  # A key in the place of the user name, as in Sentry's.
    r"|(?<![\w.-])[\w.-]{1,80}:([^\s@]{1,200})@(?:tcp|unix)\("
    r"|(?i:[;?&]|\b(?:host|port|dbname|user)=\S{1,200} )(?i:password|pwd)=([^\s;&\"']+)"
)
ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?<!\$\{)(?:set(?: -\w+)+ (\w{1,80}) |([\w.-]{1,80})["']?[ \t]{0,40}[:=])"""
    r"""(?=[ \t]{0,40}(?:"([^"\n]{1,4096})"|'([^'\n]{1,4096})'|([^\s"';]{1,4096})))"""
)
"""A name and a value in a config file or a shell script."""
COMPUTED_VALUE = re.compile(
    r"[$!*&][a-z_]+|\$[A-Z_][A-Z\d_]*([/:].*)?|[`{\[].*|.*(\$[{(]|\{\{|<%).*|%\w*\(.*|%\w+%"
    r"|(?i:[a-z_.]*(env|get|config|secret|vault)[a-z_.]*[(\[].*)|[\d.]+,?|.* .* .*"
)
"""A variable, a template, a function call, a number or a sentence."""
GENERIC_NAME = re.compile(r"(?!.*(secret|pass|token|api|access|private)).*", re.I)
"""A name such as `cache_key`, which alone is no evidence of a secret."""
SETTING = re.compile(r"""(?<![\w.-])(?=([\w.-]{1,80})["']?(?:[ \t]{0,40}[:=]| )[ \t]{0,40}["']?([^\s"',]{1,4096}))""")
"""A name-value pair in JSON, YAML, INI or .netrc syntax."""
COMMENT = re.compile(r"^[ \t]*#[ \t#]*(.*)", re.M)
URL = re.compile(r"://\S+")
TOKEN = re.compile(r"[A-Za-z0-9+/_-]{20,}")
RANDOM_RUN = re.compile(r"[A-Za-z0-9+]{16,}")
NON_SECRET_VALUE = re.compile(
    r"[a-z]{1,12}|[A-Z]{1,12}|[~.]*/[\w./-]*\.\w{1,5}|<.*>|\$\{\w+\}|(?i:.*(your.|change.?me|example).*)"
)
"""A dictionary word, file path or placeholder. Redacting a value such as `postgres` would corrupt normal text."""


def find_in_environment(environ: Mapping[str, str]) -> set[str]:
    return {secret for name, value in environ.items() for secret in _extract_secrets(name, value)}


def find_in_file(file: Path) -> set[str]:
    """Returns the secrets in `file`, whose purpose is to hold them."""
    text = read_small_file(file)
    is_dotenv = "env" in file.name or file.name.endswith(".vars")
    settings = _parse_with_comments(text) if is_dotenv else SETTING.findall(text)
    found = {secret for name, value in settings for secret in _extract_secrets(name, value, in_dotenv=is_dotenv)}
    found.update(_extract_secrets("", text))
    if "BEGIN CERTIFICATE" not in text or "PRIVATE KEY" in text:
        public = {value for name, value in settings if PUBLIC_NAME.search(name)}
        tokens = TOKEN.findall(URL.sub(lambda url: url[0].replace("/", " "), text))
        found.update(token for token in tokens if _is_random_token(token) and token not in public)
    return found


def find_in_config(file: Path) -> set[str]:
    """Returns the passwords in URLs, and the literal values with a secret's name, in a config file or shell script."""
    text = read_small_file(file)
    found = set(_extract_secrets("", text))
    for groups in ASSIGNMENT.findall(text):
        name, value = "".join(groups[:2]), "".join(groups[2:])
        if not (GENERIC_NAME.fullmatch(name) and IDENTIFIER.fullmatch(value)):
            found.update(_extract_secrets(name, value))
    return {value for value in found if not COMPUTED_VALUE.fullmatch(value)}


def find_in_tracked_config(file: Path) -> set[str]:
    """Excludes values such as `shop_test`: a committed development password is often a name that the source uses."""
    return {value for value in find_in_config(file) if not (IDENTIFIER.fullmatch(value) or value.isalpha())}


def read_small_file(file: Path) -> str:
    """Returns the text of `file`, or an empty string unless it is a regular file of at most MAX_FILE_BYTES."""
    # Reading a password manager's named pipe would consume it.
    if not os.path.isfile(file) or file.stat().st_size > MAX_FILE_BYTES:  # noqa: PTH113 - it never raises
        return ""
    return read_text(file)


def _parse_with_comments(text: str) -> list[tuple[str, str]]:
    """Returns the settings in the dotenv `text`, including those that are commented out."""
    return [setting for part in (text, *COMMENT.findall(text)) for setting in parse_dotenv(part).items()]


def _extract_secrets(name: str, value: str, *, in_dotenv: bool = False) -> Iterator[str]:
    value = value.strip()
    passwords = [*URL_PASSWORD.findall(value), *map("".join, DSN_SECRET.findall(value))]
    candidates = [*passwords, *map(unquote, passwords)]
    may_be_secret = SECRET_NAME.search(name) or (
        in_dotenv and OPAQUE.fullmatch(value) and not IDENTIFIER.fullmatch(value)
    )
    if may_be_secret and not NON_SECRET_NAME.search(name) and not PUBLIC_NAME.search(name):
        candidates.append(value)
    return (candidate for candidate in candidates if not NON_SECRET_VALUE.fullmatch(candidate))


def _is_random_token(token: str) -> bool:
    """Returns whether `token` has a long run of mixed letters and digits, unlike names, paths and UUIDs."""
    return any(len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]", run)) >= 3 for run in RANDOM_RUN.findall(token))
