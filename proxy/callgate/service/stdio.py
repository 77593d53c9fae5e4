"""The service of `callgate mcp`. An IDE starts one for each server, so all can share one config."""

import asyncio
import contextlib
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from starlette.types import ASGIApp

from callgate.calls import Identity
from callgate.config.model import Config
from callgate.config.os_user import get_login_name
from callgate.config.state import get_state_directory
from callgate.config.units import Address
from callgate.errors import UserError
from callgate.mcp.pipes import ClientPipes
from callgate.mcp.server import McpServer
from callgate.mcp.stdio import StdioConnection
from callgate.net.listener import Listener, format_local_url
from callgate.policy.matching.filesystem import resolve_real_paths
from callgate.service.assembly import Service
from callgate.text import escape_unprintable

BIND_INTERVAL_SECONDS = 1
EXIT_TIMEOUT_SECONDS = 1.5  # The official clients send SIGKILL 2 s after SIGTERM.


class StdioService(Service):
    def __init__(self, config: Config, config_file: Path | None, session: str) -> None:
        self._configured_admin = config.admin
        super().__init__(_adapt_config(config, session), config_file, session=session, real_paths=resolve_real_paths)
        self.listener.close_socket()

    async def relay_server(
        self, client: ClientPipes, command: Sequence[str], environ: Mapping[str, str], tool_prefix: str
    ) -> int:
        """Runs `command` until it exits, and returns its exit status."""
        server = McpServer(self._services, tool_prefix or shlex.join(command), tool_prefix)
        caller = Identity(get_login_name()) if self.config.identity.required else None
        async with self.serve_requests():
            self._print_startup_messages()
            process = await _start_process(command, environ)
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGHUP, self.request_reload)
            for signal_number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(signal_number, _stop_process, process)
            connection = StdioConnection(
                server, self._services.authorizer.policies.assign_agent(caller), client, process
            )
            try:
                await self._relay_until_exit(connection, process)
            finally:
                _stop_process(process)
                status = await _wait_for_exit(process)
                await connection.fail_calls(f"The MCP server exited with status {status}.")
            if status:
                self.audit.record_system_event("mcp_server_exited", cause=f"exit status {status}")
        return status

    async def _relay_until_exit(self, connection: StdioConnection, process: asyncio.subprocess.Process) -> None:
        """Returns when the server has ended, or has not ended within `limits.drain` of the client's EOF."""
        input_task = asyncio.create_task(connection.relay_input())
        output_task = asyncio.create_task(connection.relay_output())
        exit_task = asyncio.create_task(_wait_for_exit(process))
        try:
            await asyncio.wait([input_task, output_task, exit_task], return_when=asyncio.FIRST_COMPLETED)
            if input_task.done():
                input_task.result()
                timeout = self.config.limits.drain
                await asyncio.wait([output_task, exit_task], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            input_task.cancel()
            # A process that the server started can keep the pipe open, and the server can close it before it exits.
            await asyncio.wait([output_task, exit_task], timeout=EXIT_TIMEOUT_SECONDS)
            if output_task.done():
                output_task.result()
        finally:
            for task in (input_task, output_task, exit_task):
                task.cancel()

    async def _start_listeners(self, stack: contextlib.AsyncExitStack, admin_app: ASGIApp | None) -> None:
        if self.admin_listener and admin_app:
            await stack.enter_async_context(self.admin_listener.serve_app(admin_app, self.config.limits.client))
            task = asyncio.create_task(self._serve_configured_address(admin_app))
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)

    async def _serve_configured_address(self, admin_app: ASGIApp) -> None:
        """Serves `admin.listen` once no other process does. Any of them lists the approval requests of all."""
        admin = self._configured_admin
        while admin and admin.listen.port:
            with contextlib.suppress(UserError):
                async with Listener(admin.listen, "", admin.tls).serve_app(admin_app, self.config.limits.client):
                    await asyncio.Future()
            await asyncio.sleep(BIND_INTERVAL_SECONDS)

    def _print_startup_messages(self) -> None:
        lines = [f"# Callgate's audit log: {', '.join(map(str, self.config.audit.to))}"]
        if not self.config.policy and not self.config.agents:
            lines.append("# There is no policy, so no tool call is allowed. Pass --policy or --config.")
        elif self.policy.current.mode == "watch":
            lines.append("# The policy is in watch mode: denied calls are recorded but still released.")
        if self.admin_listener:
            lines.append(f"# This process's console and metrics: {self.admin_listener.url}")
        print("\n".join(lines), file=sys.stderr, flush=True)


def _adapt_config(config: Config, session: str) -> Config:
    """Returns `config` with no upstream, and with ports and audit files that no other process uses."""
    admin, approvals = config.admin, config.approvals
    if approvals and admin and admin.token is None:
        raise UserError(
            "`callgate mcp` has no terminal to show a generated token on, so `approvals` needs `admin.token`. "
            "Set it to a random value, such as the output of `openssl rand -hex 32`."
        )
    if admin and admin.listen.port and approvals and approvals.webhook and not approvals.webhook.console_url:
        webhook = approvals.webhook.model_copy(update={"console_url": format_local_url(admin.listen, bool(admin.tls))})
        approvals = approvals.model_copy(update={"webhook": webhook})
    destinations = tuple(dict.fromkeys(_get_audit_destination(each, session) for each in config.audit.to))
    return config.model_copy(
        update={
            "listen": Address("127.0.0.1", 0),
            "tls": None,
            "upstreams": {},
            "evaluation": True,  # This turns on receipts. No listener serves the endpoint.
            "admin": admin and admin.model_copy(update={"listen": Address(admin.listen.host, 0)}),
            "approvals": approvals,
            "audit": config.audit.model_copy(update={"to": destinations}),
        }
    )


def _get_audit_destination(destination: Literal["stdout"] | Path, session: str) -> Path:
    if not isinstance(destination, Path) or destination == Path("/dev/stdout"):
        return get_state_directory() / "mcp" / f"{session}.jsonl"
    if destination.exists() and not destination.is_file():
        return destination
    return destination.with_name(f"{destination.stem}-{session}{destination.suffix}")


async def _start_process(command: Sequence[str], environ: Mapping[str, str]) -> asyncio.subprocess.Process:
    pipe = asyncio.subprocess.PIPE
    try:
        return await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, env=dict(environ))
    except OSError as error:
        raise UserError(f"Cannot run {escape_unprintable(command[0])}: {error.strerror}.") from None


async def _wait_for_exit(process: asyncio.subprocess.Process) -> int:
    """Returns the exit status as a shell reports it."""
    status = await process.wait()
    return status if status >= 0 else 128 - status


def _stop_process(process: asyncio.subprocess.Process) -> None:
    """Sends SIGTERM, and SIGKILL after EXIT_TIMEOUT_SECONDS."""

    def send_signal(signal_number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if process.returncode is None:
                process.send_signal(signal_number)

    send_signal(signal.SIGTERM)
    asyncio.get_running_loop().call_later(EXIT_TIMEOUT_SECONDS, send_signal, signal.SIGKILL)
