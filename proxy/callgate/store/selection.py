"""Selects the store: the one in the config's `store` setting, or else a SQLite file for that config."""

import hashlib
import os
import tempfile
from pathlib import Path

from callgate.config.model import Config
from callgate.config.state import get_state_directory
from callgate.errors import UserError
from callgate.policy import Policy
from callgate.store import Store, open_store
from callgate.store.memory import MemoryStore
from callgate.store.sqlite_store import SqliteStore

LONG_WINDOW_SECONDS = 3600


class StoreSelector:
    """Construction opens no store and creates no file."""

    def __init__(self, config: Config, config_file: Path | None) -> None:
        self._url = config.store.get_secret_value() if config.store else None
        self._database_path = get_default_database_path(config_file, config.policy)
        self._is_read_only = self._url is None and not _is_writable(self._database_path)

    @property
    def files(self) -> list[Path]:
        """The database files, which must not be writable by an agent."""
        if self._url or self._is_read_only:
            return []
        return [self._database_path.with_name(self._database_path.name + suffix) for suffix in ("", "-wal", "-shm")]

    def open_store(self) -> Store:
        if self._url:
            return open_store(self._url)
        return MemoryStore() if self._is_read_only else SqliteStore(self._database_path)

    def check_policy(self, policy: Policy) -> None:
        """Raises UserError for a rate limit of LONG_WINDOW_SECONDS or more if no state directory is writable."""
        for rule in policy.rules:
            if rule.limit and rule.limit.seconds >= LONG_WINDOW_SECONDS:
                self.require_persistence(f"The `limit` of rule {rule.id}")

    def require_persistence(self, feature_description: str) -> None:
        if self._is_read_only:
            raise UserError(
                f"{feature_description} must survive a restart, but {self._database_path} cannot be written. "
                "Set XDG_STATE_HOME to a writable directory, or set `store` to the URL of a Valkey or Redis server, "
                "or to `memory` to reset state at each restart."
            )


def get_default_database_path(config_file: Path | None, policy: str | None) -> Path:
    """Returns a path derived from `config_file`, or else `policy`. A preset's path includes the working directory."""
    if config_file:
        owner = str(config_file)
    elif policy and not policy.startswith("preset:"):
        owner = policy
    else:
        owner = f"{policy} in {Path.cwd()}"
    return get_state_directory() / "stores" / f"{hashlib.sha256(os.fsencode(owner)).hexdigest()[:16]}.sqlite"


def _is_writable(file: Path) -> bool:
    """Tests by creating a temporary file in the nearest existing parent, because permission bits are not conclusive."""
    if not file.is_absolute():
        return False
    try:
        directory = next(parent for parent in file.parents if parent.exists())
        with tempfile.TemporaryFile(dir=directory):
            return not file.exists() or os.access(file, os.R_OK | os.W_OK)
    except OSError:
        return False
