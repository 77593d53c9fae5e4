"""Maps a resumable upload's URL to the upstream that issued it.

Google responds to the first request with an upload URL. Its JavaScript SDK sends the content to that URL's path on
Callgate's host, and the path contains no upstream name.
"""

import contextlib
import hashlib
from urllib.parse import urlsplit

from callgate.store import Store, StoreUnavailableError

TTL_SECONDS = 7 * 24 * 3600  # Google's retention period for an incomplete upload.


class UploadRegistry:
    """If the store is unavailable, the upload goes to the dialect's default upstream."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def save_upload(self, url: str, upstream: str) -> None:
        with contextlib.suppress(StoreUnavailableError, ValueError):
            await self._store.put(_build_key(urlsplit(url).query), upstream.encode(), TTL_SECONDS)

    async def find_upstream(self, query: str) -> str | None:
        """Returns the upstream's name for `query`, which contains the upload id."""
        try:
            (name,) = await self._store.get([_build_key(query)])
        except StoreUnavailableError:
            return None
        return name.decode() if name and query else None


def _build_key(query: str) -> str:
    return "upload:" + hashlib.sha256(query.encode()).hexdigest()
