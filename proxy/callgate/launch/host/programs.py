"""Runs short-lived subprocesses, such as git, before the command starts."""

import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

TIMEOUT_SECONDS = 60


class ProgramResult(NamedTuple):
    succeeded: bool
    output: str = ""
    errors: str = ""

    @property
    def last_error_line(self) -> str:
        """The last line of stderr, which usually names the cause."""
        return self.errors.strip().rpartition("\n")[2] or "no error output"


def run_program(command: Sequence[str], environ: Mapping[str, str]) -> ProgramResult:
    try:
        completed = subprocess.run(
            command,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except OSError as error:
        return ProgramResult(False, errors=f"{command[0]}: {error.strerror}")
    except subprocess.TimeoutExpired:
        return ProgramResult(False, errors=f"{command[0]} timed out after {TIMEOUT_SECONDS} s")
    return ProgramResult(completed.returncode == 0, completed.stdout, completed.stderr)
