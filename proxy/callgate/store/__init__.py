"""State that outlives a request: rate-limit counters, approval records and the ids of retried responses."""

from callgate.store.health import StoreUnavailableError
from callgate.store.interface import Store
from callgate.store.memory import MemoryStore
from callgate.yamlfile import FileError

__all__ = ["Store", "StoreUnavailableError", "is_shared", "open_store"]


def is_shared(url: str) -> bool:
    return url.strip().lower() != "memory"


def open_store(url: str) -> Store:
    """Returns the store for `url`. It connects on first use, so the proxy starts while the server is down."""
    if not is_shared(url):
        return MemoryStore()
    from callgate.store.valkey_store import ValkeyStore

    try:
        return ValkeyStore(url.strip())
    except ValueError, TypeError:  # The exception's message may contain the password.
        raise FileError(
            "store: expected `memory` or a URL such as valkey://HOST:6379/0 (also valkeys://, redis://, rediss:// "
            "and unix://), with special characters in its password percent-encoded"
        ) from None
