"""A small tmpfs in a private mount namespace, visible only to this process and its children."""

import contextlib
import errno
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

UNSHARE = ["unshare", "--map-root-user", "--mount"]
MOUNT = ["mount", "-t", "tmpfs", "soak"]
UNSHARED = "CALLGATE_SOAK_UNSHARED"
"""Contains the pid that owns the namespace, so that an inherited value is ignored."""


def enter_mount_namespace() -> None:
    """Re-executes this program in an unprivileged private mount namespace, unless it is already in one."""
    if os.environ.get(UNSHARED) == str(os.getpid()):
        return
    if not can_mount():
        sys.exit(f"A disk of its own needs `{' '.join(UNSHARE)}` and `mount`, which do not work here.")
    os.execvpe(UNSHARE[0], [*UNSHARE, sys.executable, *sys.orig_argv[1:]], os.environ | {UNSHARED: str(os.getpid())})


def can_mount() -> bool:
    """Returns whether a test mount succeeds. Some systems allow the namespace but not mounts in it."""
    probe_command = [*UNSHARE, *MOUNT, tempfile.gettempdir()]
    return bool(shutil.which(UNSHARE[0])) and subprocess.run(probe_command, capture_output=True).returncode == 0


@contextlib.contextmanager
def mount_tmpfs(directory: Path, megabytes: int) -> Iterator[None]:
    """Mounts a tmpfs on `directory` for the block, and then replaces it with a copy of its contents."""
    subprocess.run([*MOUNT, directory, "-o", f"size={megabytes}m"], check=True)
    try:
        yield
    finally:
        copy = Path(shutil.copytree(directory, directory.with_suffix(".copy")))
        subprocess.run(["umount", directory], check=True)
        copy.replace(directory)


@contextlib.contextmanager
def fill_disk(directory: Path) -> Iterator[None]:
    """Fills the tmpfs at `directory` for the duration of the block."""
    assert directory.is_mount()
    filler_file = directory / "ballast"
    try:
        with filler_file.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**16))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    try:
        yield
    finally:
        filler_file.unlink()
