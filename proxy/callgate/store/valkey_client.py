"""Connections to a Valkey or Redis server, or to the nodes of a cluster.

valkey-py's cluster client is not used: it resends a command after a connection error, which can apply a write twice.
"""

import asyncio
import contextlib
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from valkey import exceptions
from valkey.asyncio.cluster import ClusterParser
from valkey.asyncio.connection import Connection, SSLConnection, parse_url
from valkey.crc import key_slot
from valkey.exceptions import ResponseError, ValkeyError

MAX_ATTEMPTS = 6
RETRY_DELAY_SECONDS = 0.05

type Argument = str | bytes | int
type Command = tuple[Argument, ...]
type Address = tuple[str, int] | None  # None is the address in the store's URL.


class EvictionError(Exception):
    """The server may have evicted keys, so a missing counter or revocation cannot be trusted."""


class NoPrimaryError(ValkeyError):
    """No node accepted the command within MAX_ATTEMPTS."""


class ValkeyClient:
    """Connects on demand, and resends a command only if the server answered that it did not run it."""

    def __init__(self, url: str) -> None:
        options: dict[str, Any] = {"parser_class": ClusterParser, **parse_url(url)}
        for pool_option in ("max_connections", "timeout"):  # Valid in a URL, but OperationQueue sets both limits.
            options.pop(pool_option, None)
        self._connection_class: type[Connection] = options.pop("connection_class", Connection)
        if self._connection_class is SSLConnection:
            options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
        self._options = options
        self._idle_connections = defaultdict[Address, list[Connection]](list)
        self._addresses: list[Address] = [None]
        self._default_address: Address = None
        self._slot_addresses: dict[int, Address] = {}
        self._is_cluster: bool | None = None
        self.database_index = self._create_connection(None).db  # Also rejects an unknown option in `url`.

    async def detect_cluster(self) -> bool:
        """Returns whether the keys of one command must share a hash slot."""
        if self._is_cluster is None:
            try:
                await self.execute_command(None, "EVAL", "return 1", 2, "callgate:a", "callgate:b")
                self._is_cluster = False
            except exceptions.ClusterCrossSlotError:
                await self._discover_nodes()
                self._is_cluster = True
        return self._is_cluster

    async def execute_command(self, key: str | None, *command: Argument) -> Any:
        [response] = await self.execute_pipeline([(key, command)])
        return response

    async def execute_pipeline(self, commands: Sequence[tuple[str | None, Command]]) -> list[Any]:
        """Runs each command on the node that serves its key, following MOVED and ASK redirects."""
        slots = [key_slot(key.encode()) if key else -1 for key, _ in commands]
        responses: dict[int, Any] = {}
        ask_addresses: dict[int, Address] = {}
        for attempt in range(MAX_ATTEMPTS):
            if attempt > 1:  # The first retry usually follows a redirect, which needs no delay.
                await asyncio.sleep(RETRY_DELAY_SECONDS)
            batches = defaultdict[tuple[Address, bool], list[int]](list)
            for index, slot in enumerate(slots):
                if index in ask_addresses:
                    batches[ask_addresses.pop(index), True].append(index)
                elif index not in responses:
                    batches[self._slot_addresses.get(slot, self._default_address), False].append(index)
            for (address, is_asking), indexes in batches.items():
                batch = [commands[index][1] for index in indexes]
                results = await self._execute_on_node(address, batch, is_asking=is_asking)
                for index, result in zip(indexes, results, strict=True):
                    match result:
                        case exceptions.MovedError():
                            self._slot_addresses[slots[index]] = result.host, result.port
                        case exceptions.AskError():
                            ask_addresses[index] = result.host, result.port
                        case exceptions.ReadOnlyError():  # After a failover, only a new connection reaches the primary.
                            await self.reset_connections()
                        case exceptions.TryAgainError():  # The slot is being migrated.
                            pass
                        case ResponseError():
                            raise result
                        case _:
                            responses[index] = result
            if len(responses) == len(commands):
                return [responses[index] for index in range(len(commands))]
        raise NoPrimaryError

    def create_subscriber_connection(self) -> Connection:
        """Picks any node, since a cluster broadcasts each message to all of them."""
        return self._create_connection(random.choice(self._addresses))

    async def reset_connections(self) -> None:
        """Closes the idle connections and clears the cached topology, either of which may point to a failed node."""
        connections = [connection for idle in self._idle_connections.values() for connection in idle]
        self._idle_connections.clear()
        self._slot_addresses.clear()
        self._is_cluster = None
        self._default_address = random.choice(self._addresses)
        for connection in connections:
            await connection.disconnect(nowait=True)

    async def _discover_nodes(self) -> None:
        """Records every node's address, so that the cluster stays reachable if the node in the URL fails."""
        with contextlib.suppress(ResponseError):  # An ACL may deny the command.
            slot_ranges = await self.execute_command(None, "CLUSTER", "SLOTS")
            nodes = [node for slot_range in slot_ranges for node in slot_range[2:]]
            self._addresses = [None, *{((host or b"").decode(), port) for host, port, *_ in nodes}]

    async def _execute_on_node(self, address: Address, commands: list[Command], *, is_asking: bool) -> list[Any]:
        idle = self._idle_connections[address]
        connection = idle.pop() if idle else self._create_connection(address)
        try:
            if connection.is_connected and await _is_closed_by_server(connection):
                await connection.disconnect(nowait=True)
            if is_asking:
                commands = [each for command in commands for each in (("ASKING",), command)]
            # INFO is sent last, so it counts every eviction that could have affected a response.
            await connection.send_packed_command(connection.pack_commands([*commands, ("INFO", "stats")]))
            responses = [await _read_response(connection) for _ in commands]
            await _check_eviction(connection, await _read_response(connection))
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        self._idle_connections[address].append(connection)
        return responses[1::2] if is_asking else responses

    def _create_connection(self, address: Address) -> Connection:
        if address is None:
            return self._connection_class(**self._options)
        host, port = address  # An empty host means the host that the client already uses.
        options: dict[str, Any] = self._options | {"host": host or self._options.get("host"), "port": port}
        return self._connection_class(**options)


async def _is_closed_by_server(connection: Connection) -> bool:
    try:
        return bool(await connection.can_read_destructive())  # type: ignore[no-untyped-call]
    except ValkeyError, OSError:
        return True


async def _read_response(connection: Connection) -> Any:
    """Returns an error response instead of raising it, so that the responses after it are still read."""
    try:
        return await connection.read_response()
    except ResponseError as error:
        return error


async def _check_eviction(connection: Connection, stats: object) -> None:
    """Raises EvictionError unless the server has evicted no key or is configured never to evict one."""
    if _has_info_line(stats, b"evicted_keys:0"):
        return
    await connection.send_command("INFO", "memory")
    if not _has_info_line(await _read_response(connection), b"maxmemory_policy:noeviction"):
        raise EvictionError(
            "the server has evicted keys, or INFO does not rule that out, and eviction resets rate limits: set "
            "maxmemory-policy to noeviction, and allow the store's user to run INFO"
        )


def _has_info_line(info: object, line: bytes) -> bool:
    return isinstance(info, bytes) and b"\n" + line + b"\r" in info
