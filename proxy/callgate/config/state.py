"""The directory for state that persists across restarts."""

import os
from pathlib import Path


def get_state_directory() -> Path:
    """Returns Callgate's XDG state directory. It may not exist, and is relative for a user without a home."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = Path(os.path.expanduser("~/.local/state"))  # noqa: PTH111 - Path.expanduser raises without a home
    return state / "callgate"
