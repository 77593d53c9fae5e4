"""Removes Callgate's secrets from the environment of the child process."""

import re
from collections.abc import Collection, Mapping

from callgate.config.environment import PREFIX
from callgate.config.model import Config
from callgate.config.secrets import iter_secret_values

ESSENTIAL_VARIABLES = re.compile(r"HOME|USER|LOGNAME|PATH|PWD|SHELL|TERM|TMPDIR|LANG|XDG_\w+")
"""Variables that every command needs, which are kept even if the config expands them."""
MIN_SUBSTRING_LENGTH = 8  # Shorter secrets, such as a local server's key `x`, must match a whole value.


def remove_secrets(environ: Mapping[str, str], config: Config, names: Collection[str]) -> dict[str, str]:
    """Returns `environ` without `CALLGATE_*`, the variables in `names`, and those that contain a secret of `config`."""
    secrets = {secret.strip() for secret in iter_secret_values(config)} - {"", "memory"}

    def is_secret(name: str, value: str) -> bool:
        if name.upper().startswith(PREFIX) or name in names:
            return True
        return any(text in value if len(text) >= MIN_SUBSTRING_LENGTH else text == value.strip() for text in secrets)

    return {
        name: value
        for name, value in environ.items()
        if ESSENTIAL_VARIABLES.fullmatch(name) or not is_secret(name, value)
    }
