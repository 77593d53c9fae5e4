"""Runs a script on another core. A subinterpreter cannot be used: once one exists, the CEL extension crashes."""

import contextlib
import marshal
import os
import subprocess
import sys
import tempfile
from types import ModuleType
from typing import Any

INHERITED_PREFIXES = ("LANG", "LC_", "LD_LIBRARY_PATH")
"""The variables that the interpreter needs. Others may hold keys, which the agent could read from /proc."""


class Worker:
    """A process that runs `script` with the marshalled `argument` on stdin, and marshals its result to stdout."""

    def __init__(self, script: ModuleType, argument: Any) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        command = [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", str(script.__file__)]
        environ = {name: value for name, value in os.environ.items() if name.startswith(INHERITED_PREFIXES)}
        # Unlike a write to a pipe, a write to a file does not wait for the process.
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as stdin:
            stdin.write(marshal.dumps(argument))
            stdin.seek(0)
            self._process = subprocess.Popen(
                command, env=environ, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )

    def read_result(self, timeout_seconds: float | None = None) -> Any:
        """Returns the process's result, or None if it failed or exceeded `timeout_seconds`. Call it once."""
        # The exit status is not enough: it is 0 for a killed process if the caller inherited an ignored SIGCHLD.
        with contextlib.closing(self), contextlib.suppress(subprocess.TimeoutExpired, EOFError):
            if self._process:
                output, _ = self._process.communicate(timeout=timeout_seconds)
                return None if self._process.returncode else marshal.loads(output)
        return None

    def close(self) -> None:
        """Kills the process unless it has exited."""
        if self._process:
            with self._process:
                self._process.kill()
