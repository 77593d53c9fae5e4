"""Runs a server as a child process, and reads its CPU and memory usage from Linux."""

import asyncio
import contextlib
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import psutil

from dev.bench import loopback

START_SECONDS = 180
STOP_SECONDS = 15
MB = 2**20


class BenchmarkError(Exception):
    """The run cannot produce a valid measurement."""


def get_process_cpu_seconds(pid: int) -> float:
    """Returns the CPU seconds of `pid`, including exited threads, from the clock_getcpuclockid(3) clock."""
    return time.clock_gettime(~pid << 3 | 2)


class Process:
    def __init__(self, child: subprocess.Popen[bytes], output: Path) -> None:
        self.child = child
        self.output = output
        self.process_info = psutil.Process(child.pid)

    def _get_process_tree(self) -> list[psutil.Process]:
        return [self.process_info, *self.process_info.children(recursive=True)]

    def get_cpu_seconds(self) -> float:
        return sum(get_process_cpu_seconds(member.pid) for member in self._get_process_tree())

    def get_rss_bytes(self) -> int:
        """Returns the resident set size in bytes."""
        return sum(member.memory_info().rss for member in self._get_process_tree())

    def reset_peak(self) -> None:
        Path(f"/proc/{self.child.pid}/clear_refs").write_text("5")

    def get_peak_rss_bytes(self) -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.child.pid}/status").read_text())[0])

    async def wait_until_ready(self, port: int, path: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.child.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(START_SECONDS), loopback.open_client(port) as client:
                    if (await client.send_request(loopback.encode_request("GET", path))).status == 200:
                        return
            await asyncio.sleep(0.005)
        raise BenchmarkError(f"{self.child.args!r} did not start:\n{self.output.read_text()[-2000:]}")

    async def stop_process(self) -> int:
        self.child.terminate()
        try:
            return await asyncio.to_thread(self.child.wait, STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.child.pid, signal.SIGKILL)
            return self.child.wait()


def build_environment(home: Path) -> dict[str, str]:
    """Returns an environment without the parent's keys, proxy variables or Callgate settings."""
    return {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home)}


async def run_command(command: Sequence[str], directory: Path, home: Path | None = None) -> str:
    """Runs `command` in `directory`, which is also the default `home`, and returns its stdout and stderr."""
    child = await asyncio.create_subprocess_exec(
        *command,
        cwd=directory,
        env=build_environment(home or directory),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    output = (await child.communicate())[0].decode()
    if child.returncode:
        raise BenchmarkError(f"{command!r} failed:\n{output[-2000:]}")
    return output


@contextlib.asynccontextmanager
async def start_process(
    command: Sequence[str], directory: Path, environment: Mapping[str, str] | None = None
) -> AsyncIterator[Process]:
    output = directory / f"{Path(command[0]).name}.out"
    variables = {**build_environment(directory), **(environment or {})}
    with output.open("ab") as file:
        child = subprocess.Popen(
            command, cwd=directory, env=variables, stdin=subprocess.DEVNULL, stdout=file, stderr=file, process_group=0
        )
    process = Process(child, output)
    try:
        yield process
    finally:
        await process.stop_process()


def raise_descriptor_limit() -> None:
    """Raises RLIMIT_NOFILE: this process holds both ends of hundreds of streams, and the default is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
