"""`callgate validate`: checks a config without starting the proxy."""

from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.audit import common
from callgate.text import escape_unprintable


def run_command(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The config file, or set CALLGATE_CONFIG.")
    ] = None,
) -> None:
    """Load a config and the files that it names, without starting the proxy. Exits 2 on an error."""
    from callgate.config.load import get_config_path, load_config
    from callgate.service.validation import validate_config

    file = get_config_path(config)
    if file is None:
        common.exit_with_usage_error("name a config file with --config or CALLGATE_CONFIG")
    with common.report_user_errors():
        policy = validate_config(load_config(file), file)
    notice = "; the policy is in watch mode, so every call is released" if policy.mode == "watch" else ""
    print(escape_unprintable(f"{config or file}: ok{notice}"))
