"""`callgate serve`."""

import asyncio
import functools
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from callgate.service.assembly import Service

BASE_URL_VARIABLES = {
    "openai": "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "gemini": "GOOGLE_GEMINI_BASE_URL",
}
NO_APPROVER_WARNING = (
    "# WARNING: there is no terminal to show a new admin token on, so nobody can approve a call, and each will time "
    "out. Set admin.token or CALLGATE_ADMIN__TOKEN."
)


def run_command(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The config file, or set CALLGATE_CONFIG.")
    ] = None,
    policy: Annotated[str | None, typer.Option(metavar="FILE", help="A policy file, or preset:NAME.")] = None,
    upstream: Annotated[str | None, typer.Option(metavar="URL", help="Replaces the `openai` upstream.")] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The address that clients connect to.")
    ] = None,
) -> None:
    """Run the proxy. Audit records go to stdout by default, and everything else to stderr."""
    import uvloop

    from callgate.config.load import get_config_path, load_config
    from callgate.errors import UserError
    from callgate.service import logs
    from callgate.service.assembly import Service
    from callgate.tracing import export_traces

    logs.configure_logging()
    file = get_config_path(config)
    load = functools.partial(load_config, file, policy=policy, upstream=upstream, listen=listen)
    try:
        service = Service(load(), file)
    except UserError as error:
        print(error, file=sys.stderr)
        raise typer.Exit(2) from None
    if file and file.is_file():  # A pipe cannot be read twice.
        service.reload_keys_from(file, functools.partial(load, check_conflicts=False))
    with export_traces(service.audit):
        uvloop.run(_serve_until_stopped(service))


async def _serve_until_stopped(service: Service) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, lambda: service.skip_drain() if stop.is_set() else stop.set())
    loop.add_signal_handler(signal.SIGHUP, service.request_reload)
    async with service.serve_requests():
        _print_startup_messages(service)
        await stop.wait()


def _print_startup_messages(service: Service) -> None:
    config = service.config
    url = service.listener.url
    lines = [f"# Callgate is listening on {service.listener.address}. Point an app at it:"]
    for name, upstream in config.upstreams.items():
        if upstream.protocol == "mcp":
            lines.append(f"# MCP endpoint for `{name}`: {url}/{name}")
        elif variable := BASE_URL_VARIABLES.get(name):
            lines.append(f"export {variable}={url}/{name}")
        else:
            lines.append(f"# base URL for `{name}`: {url}/{name}")
    if config.tls:
        lines.append("# If the certificate does not list that address, put one of its host names in these URLs.")
    if not config.policy and config.agents:
        lines.append("# There is no top-level policy, so no tool call is allowed unless its caller matches an agent.")
    elif not config.policy:
        lines.append("# There is no policy, so no tool call is allowed. Write one with `callgate init`.")
    elif service.policy.current.mode == "watch":
        lines.append("# The policy is in watch mode: denied calls are recorded but still released.")
    for name, policy in service.agent_policies.items():
        if policy.current.mode == "watch":
            lines.append(f"# Agent `{name}` is in watch mode: its denied calls are recorded but still released.")
    if service.admin_listener:
        lines.append(f"# Console and metrics: {service.admin_listener.url}")
    # One write, because the audit log's thread may be writing to the same terminal.
    sys.stderr.write("\n".join(lines) + "\n")
    if service.admin_listener and service.generated_token:
        from callgate.admin import write_to_terminal

        link = f"{service.admin_listener.url}/#token={service.generated_token}"
        if not write_to_terminal(f"# Open the console: {link}") and config.approvals:
            print(NO_APPROVER_WARNING, file=sys.stderr, flush=True)
