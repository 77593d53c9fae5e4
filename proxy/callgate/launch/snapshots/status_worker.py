"""Compares files with their expected status. It runs as a worker script, so it imports only the standard library."""

import marshal
import os
import sys

type FileStatus = tuple[str, int, int, int, int]
"""A name, and its size, inode, mtime_ns and ctime_ns."""


def find_changed_names(directory: str, expected: list[FileStatus]) -> list[str]:
    """Returns the names in `expected` whose status in `directory` differs, or all of them after an error."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            return [
                name
                for name, size, inode, mtime_ns, ctime_ns in expected
                if not (
                    (status := os.lstat(name, dir_fd=descriptor)).st_ctime_ns == ctime_ns != 0
                    and status.st_mtime_ns == mtime_ns
                    and status.st_ino == inode
                    and status.st_size == size
                )
            ]
        finally:
            os.close(descriptor)
    except OSError:
        return [name for name, *_ in expected]


if __name__ == "__main__":
    changes = {
        directory: names
        for directory, expected in marshal.loads(sys.stdin.buffer.read())
        if (names := find_changed_names(directory, marshal.loads(expected)))
    }
    sys.stdout.buffer.write(marshal.dumps(changes))
