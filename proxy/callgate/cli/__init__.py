"""One module per command, with a `run_command` function or a Typer group `command`. Heavy imports are deferred."""

import atexit
import gc
import importlib
import io
import sys
from typing import Annotated

import typer

from callgate import __version__

GC_THRESHOLD = 100_000
COMMANDS = (
    "serve",
    "run",
    "mcp",
    "last",
    "undo",
    "demo",
    "init",
    "check",
    "test",
    "lint",
    "diff",
    "validate",
    "key",
    "schema",
    "audit",
    "approvals",
    "suspend",
    "resume",
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"callgate {__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Hold an LLM's tool calls until a policy allows them."""


def main() -> None:
    # Imports and policies create many objects and almost no garbage, so collections at start and exit are wasted.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A character that the locale cannot encode must not abort a command.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Typer's pretty tracebacks are disabled because they can print local variables, including keys.
    app = typer.Typer(
        callback=_handle_global_options, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for name in [name for name in COMMANDS if [name] == sys.argv[1:2]] or COMMANDS:
        module = importlib.import_module(f"callgate.cli.{name}")
        if hasattr(module, "run_command"):
            app.command(name)(module.run_command)
        else:
            app.add_typer(module.command, name=name)
    app(prog_name="callgate")
