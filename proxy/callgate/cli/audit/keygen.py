"""`callgate audit keygen`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from callgate.cli.audit.common import Json, report_user_errors
from callgate.text import escape_unprintable


def generate_key_pair(
    file: Annotated[Path, typer.Argument(help="Where the private key goes; the public one goes to FILE.pub.")],
    as_json: Json = False,
) -> None:
    """Make a key pair for signing checkpoints."""
    from callgate.audit.integrity.signing import write_key_pair

    with report_user_errors():
        public = write_key_pair(file)
    if as_json:
        print(json.dumps({"signing_key": str(file), "public_key": str(public)}))
    else:
        print(escape_unprintable(f"Wrote {file}: name it as audit.signing_key in the config."))
        print(escape_unprintable(f"Wrote {public}: keep it elsewhere, for `callgate audit verify --public-key`."))
