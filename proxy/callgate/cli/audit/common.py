"""Input handling, progress display and error reporting for the audit commands."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from callgate.errors import UserError
from callgate.text import escape_unprintable
from callgate.yamlfile import FileError

if TYPE_CHECKING:
    from callgate.audit_tools.reader import LogLine

USAGE_EXIT_CODE = 2

Logs = Annotated[
    list[Path] | None,
    typer.Argument(metavar="LOG...", help="Log files, plain or gzip, in any order. Standard input if none, or `-`."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Agents = Annotated[
    list[str] | None, typer.Option("--agent", help="A name or a glob, or `-` for the top-level policy. Repeatable.")
]
PublicKeys = Annotated[
    list[Path] | None, typer.Option("--public-key", help="Checkpoints must be signed by this key. Repeatable.")
]
Checkpoints = Annotated[
    list[Path] | None, typer.Option("--checkpoint", help="A file of checkpoint lines saved earlier. Repeatable.")
]


def print_diagnostic(message: str) -> None:
    print(escape_unprintable(message), file=sys.stderr)


def exit_with_usage_error(message: str) -> NoReturn:
    for line in message.split("\n"):
        print_diagnostic(line)
    raise typer.Exit(USAGE_EXIT_CODE)


@contextlib.contextmanager
def report_user_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        exit_with_usage_error(str(error))


def resolve_log_paths(logs: list[Path] | None) -> list[Path]:
    if not logs and sys.stdin.isatty():
        exit_with_usage_error("name a log file, or pipe a log in")
    return logs or [Path("-")]


@contextlib.contextmanager
def open_logs(logs: list[Path] | None, *, bar: bool = True, merge: bool = False) -> Iterator[Iterator[LogLine]]:
    """Yields an iterator over the lines of `logs`, with a progress bar if stderr is a terminal."""
    from callgate.audit_tools import reader

    read_logs = reader.merge_logs if merge else reader.read_logs
    paths = resolve_log_paths(logs)
    if not (bar and sys.stderr.isatty()):
        yield read_logs(paths)
        return
    from rich.console import Console
    from rich.progress import Progress

    total = sum(path.stat().st_size for path in paths) if all(path.is_file() for path in paths) else None
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        yield read_logs(paths, functools.partial(progress.advance, progress.add_task("Reading", total=total)))


class RecordSelector:
    """Selects the lines that contain valid records, and counts the invalid ones."""

    def __init__(self) -> None:
        self.invalid_count = 0
        """Excludes torn lines, whose calls were never released."""
        self._first_invalid_location = ""

    def select_records(self, lines: Iterable[LogLine]) -> Iterator[LogLine]:
        from callgate.audit_tools.reader import filter_valid_records

        found = False
        for line in filter_valid_records(lines, lambda line: self.skip_line(line, lambda: line.location)):
            found = True
            yield line
        self.report_invalid_lines()
        if not found:
            raise UserError("found no audit records")

    def report_invalid_lines(self) -> None:
        if self.invalid_count:
            print_diagnostic(
                f"{self._first_invalid_location}: not a valid record; skipped {self.invalid_count} such in all. "
                "Run `callgate audit verify`."
            )

    def skip_line(self, line: LogLine, get_location: Callable[[], str]) -> None:
        if line.kind == "torn":
            print_diagnostic(f"{get_location()}: skipped a torn line")
        else:
            self.invalid_count += 1
            self._first_invalid_location = self._first_invalid_location or get_location()


def select_agents(lines: Iterable[LogLine], agents: list[str] | None) -> Iterator[LogLine]:
    """Yields the `lines` of `agents`, or all if there are none. Raises UserError if no call of theirs is recorded."""
    from callgate.audit.reading.query import RecordFilter

    record_filter = RecordFilter(agents=agents or ())
    has_call = False
    for line in lines:
        if not agents or record_filter.matches_record(line.record):
            has_call |= line.record["type"] == "tool_use"
            yield line
    if agents and not has_call:
        raise UserError(f"--agent: the log has no call of {', '.join(agents)}")


def build_signature_verifier(public_keys: list[Path] | None) -> Callable[[bytes], bool] | None:
    if not public_keys:
        return None
    from callgate.audit.integrity.signing import is_signed, load_public_key

    return functools.partial(is_signed, keys=[load_public_key(path) for path in public_keys])


def load_saved_checkpoints(files: list[Path] | None) -> list[LogLine]:
    from callgate.audit.integrity.chain import has_valid_crc
    from callgate.audit.reading.schema import is_valid_record
    from callgate.audit_tools.reader import read_logs

    saved = []
    for file in files or ():
        lines = list(read_logs([file]))
        if not lines or not all(has_valid_crc(line.text) and is_valid_record(line.record) for line in lines):
            raise FileError(f"{file}: expected unchanged lines of a log, as `callgate audit verify --save` writes them")
        saved += lines
    return saved


def write_file(path: Path, data: bytes) -> None:
    try:
        path.write_bytes(data)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
