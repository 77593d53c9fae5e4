"""Measures how long a turn under `callgate run` waits for a snapshot of the workspace."""

import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from callgate.demo import mock_responses
from dev.bench import workload
from dev.bench.features.comparison import record_comparison
from dev.bench.process import BenchmarkError, run_command
from dev.bench.provider import ResponseScript
from dev.bench.run import BenchmarkRun

FILE_COUNTS = (1000, 100_000)
FILES_PER_DIRECTORY = 20
TURN = replace(workload.TURN, calls=[("Bash", {"command": "touch notes.txt"})], fragment_length=100)
# Prints the milliseconds of each turn, and changes one file after each.
AGENT = """
import json, os, sys, time, urllib.request
body = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": "Go"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
for index in range(int(sys.argv[1])):
    started_at = time.perf_counter()
    response = urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})).read()
    print("turn_ms", (time.perf_counter() - started_at) * 1e3)
    assert b'"tool_calls"' in response, response
    with open("notes.txt", "w") as file:
        file.write(str(index))
"""


async def measure_snapshots(run: BenchmarkRun) -> None:
    run.provider.scripts["main"] = ResponseScript(mock_responses.build_frames("chat", TURN))
    for file_count in map(run.scale_count, FILE_COUNTS):
        # The preset lets the agent write to /tmp, so a run refuses to store snapshots there.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
            project = Path(home, "project")
            _write_files(project, file_count)
            first_reference_ms, *reference_ms = await _measure_turns_ms(run, project, has_snapshots=False)
            first_ms, *later_ms = await _measure_turns_ms(run, project, has_snapshots=True)
        size = f"{file_count:,} files"
        record_comparison(run, "first_snapshot", size, first_ms, first_reference_ms)
        record_comparison(run, "later_snapshot", size, statistics.median(later_ms), statistics.median(reference_ms))


def _write_files(project: Path, file_count: int) -> None:
    for index in range(file_count):
        directory = project / f"package{index // 1000}" / f"module{index // FILES_PER_DIRECTORY}"
        if index % FILES_PER_DIRECTORY == 0:
            directory.mkdir(parents=True)
        (directory / f"file{index}.py").write_text(f"total = price({index}) + fee\n" * 40)


async def _measure_turns_ms(run: BenchmarkRun, project: Path, *, has_snapshots: bool) -> list[float]:
    options = ["--upstream", f"{run.provider.url}/v1", "--snapshots" if has_snapshots else "--no-snapshots"]
    agent = [sys.executable, "-c", AGENT, str(2 + 2 * run.rounds)]
    output = await run_command(
        [sys.executable, "-m", "callgate", "run", *options, "--", *agent], project, project.parent
    )
    if has_snapshots and ("`callgate undo` restores" not in output or "snapshot failed" in output):
        raise BenchmarkError(f"the run took no snapshots:\n{output[-2000:]}")
    return [float(line.split()[1]) for line in output.splitlines() if line.startswith("turn_ms ")]
