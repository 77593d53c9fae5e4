"""The admin token, which prevents an agent on the same host from approving its own calls."""

import os
import re
import secrets
import sys
import zlib

from callgate.config.model import Config
from callgate.yamlfile import FileError

MIN_LENGTH = 16
MIN_DISTINCT = 6
RANDOM_BYTES = 20
ADVICE = "Set admin.token or CALLGATE_ADMIN__TOKEN to a random value, such as the output of `openssl rand -hex 32`."


def resolve_admin_token(config: Config) -> tuple[str, bool]:
    """Returns the token, and whether it was generated. A generated token may only be written to the terminal."""
    if config.admin and config.admin.token is not None:
        token = config.admin.token.get_secret_value().strip()  # A mounted secret often ends in a line break.
        if error_message := _find_token_error(token, config):
            raise FileError(f"admin.token {error_message}. {ADVICE}")
        return token, False
    if config.approvals and _has_shared_store(config):
        raise FileError(f"Replicas that share approvals through `store` need one admin token. {ADVICE}")
    return _append_checksum(secrets.token_hex(RANDOM_BYTES)), True


def is_generated_token(text: str) -> bool:
    """Returns whether some Callgate process generated `text`. The checksum tells an old token from a mistyped one."""
    return text == _append_checksum(text[: 2 * RANDOM_BYTES])


def _append_checksum(text: str) -> str:
    return f"{text}{zlib.crc32(text.encode()):08x}"


def write_to_terminal(text: str) -> bool:
    """Writes `text` to the terminal, never to a pipe or file. Returns False if there is no terminal."""
    lines = text if text.endswith("\n") or not text else text + "\n"
    if sys.stderr.isatty():
        print(lines, end="", file=sys.stderr, flush=True)
        return True
    try:
        with os.fdopen(os.open("/dev/tty", os.O_WRONLY), "w") as terminal:
            terminal.write(lines)
    except OSError:
        return False
    return True


def _has_shared_store(config: Config) -> bool:
    if not config.store:
        return False
    from callgate.store import is_shared  # It imports the logger, which is slow.

    return is_shared(config.store.get_secret_value())


def _find_token_error(token: str, config: Config) -> str | None:
    if len(token) < MIN_LENGTH or len(set(token)) < MIN_DISTINCT:
        return f"is too easy to guess: it needs {MIN_LENGTH} or more varied characters"
    if not re.fullmatch(r"[!-~]+", token):
        return "must be ASCII with no spaces, since it travels in a header"
    if config.identity.has_key(token):
        return "is also a client's key, so that client could approve its own calls"
    if any(each.api_key and each.api_key.get_secret_value().strip() == token for each in config.upstreams.values()):
        return "is also a provider's key"
    return None
