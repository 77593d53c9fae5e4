"""Maps the provider's content block indexes to the client's."""


class BlockIndexMap:
    """Assigns contiguous indexes, because the SDKs append blocks to a list and index it with each delta's `index`."""

    def __init__(self) -> None:
        self.count = 0  # The number of blocks that the client has.
        self._client_indexes: dict[int, int] = {}  # Provider index -> client index.

    def allocate_index(self) -> int:
        self.count += 1
        return self.count - 1

    def start_block(self, index: int) -> int:
        self._client_indexes[index] = self.allocate_index()
        return self._client_indexes[index]

    def get_client_index(self, index: int) -> int:
        return self._client_indexes.get(index, index)

    def withdraw_block(self, index: int) -> None:
        """Frees the client index of block `index` for reuse, if it is the last block."""
        if self._client_indexes.get(index) == self.count - 1:
            self.count -= 1
