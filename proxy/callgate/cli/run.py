"""`callgate run`."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

UNUSED_OPTIONAL_MODULES = ("httpx._main", "rich.console", "rich.pretty")
"""httpx's command line and structlog's tracebacks. Both libraries import these slow modules unless that fails."""


def run_command(
    words: Annotated[list[str], typer.Argument(metavar="COMMAND", help="After `--`: the agent and its arguments.")],
    policy: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A policy file, or preset:NAME.", show_default="preset:coding-agent"),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The config file.")] = None,
    upstream: Annotated[str | None, typer.Option(metavar="URL", help="Replaces the `openai` upstream.")] = None,
    sandbox: Annotated[bool, typer.Option(help="Turn on the agent's own sandbox, set from the policy.")] = True,
    snapshots: Annotated[bool, typer.Option(help="Save the workspace for `callgate undo`.")] = True,
) -> None:
    """Run codex, claude, gemini, opencode or any other command behind a proxy of its own, and exit as it does."""
    gc.disable()  # Start-up creates almost no garbage. The session enables the collector when it serves.
    for name in UNUSED_OPTIONAL_MODULES:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]  # None makes the import raise ImportError.
    from callgate.launch.host import directory_walker
    from callgate.launch.host.workers import Worker

    walker = Worker(directory_walker, str(Path.cwd()))  # It lists the project during the imports below.
    from callgate.errors import UserError
    from callgate.launch.session import run_session

    try:
        status = run_session(
            words, walker, config_file=config, policy=policy, upstream=upstream, sandbox=sandbox, snapshots=snapshots
        )
    except UserError as error:
        print(error, file=sys.stderr)
        status = 2
    finally:
        walker.close()
    raise typer.Exit(status)
