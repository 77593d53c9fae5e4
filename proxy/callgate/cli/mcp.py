"""`callgate mcp`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer


def run_command(
    words: Annotated[list[str], typer.Argument(metavar="COMMAND", help="After `--`: the server and its arguments.")],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The config file, or set CALLGATE_CONFIG.")
    ] = None,
    policy: Annotated[str | None, typer.Option(metavar="FILE", help="A policy file, or preset:NAME.")] = None,
    tool_prefix: Annotated[
        str, typer.Option(metavar="TEXT", help="What the policy sees before each tool's name, such as mcp__files__.")
    ] = "",
) -> None:
    """Run a stdio MCP server, and authorize each of its tool calls. Stdout carries only the protocol."""
    import uvloop

    from callgate.config.load import find_secret_variables, get_config_path, load_config
    from callgate.errors import UserError
    from callgate.launch.host.child import disable_process_dumps
    from callgate.launch.setup.environment import remove_secrets
    from callgate.launch.setup.run_directories import generate_session_id
    from callgate.mcp.pipes import ClientPipes
    from callgate.service import logs
    from callgate.service.stdio import StdioService
    from callgate.tracing import export_traces

    client = ClientPipes()
    disable_process_dumps()  # A server that read the admin token could approve its own calls.
    logs.configure_logging()
    file = get_config_path(config)
    try:
        settings = load_config(file, policy=policy)
        environ = remove_secrets(os.environ, settings, find_secret_variables(file))
        service = StdioService(settings, file, generate_session_id())
        with export_traces(service.audit):
            status = uvloop.run(service.relay_server(client, words, environ, tool_prefix))
    except UserError as error:
        print(error, file=sys.stderr)
        status = 2
    raise typer.Exit(status)
