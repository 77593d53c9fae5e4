"""Shared helpers for the deployment tests."""

import contextlib
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


@contextlib.contextmanager
def run_process(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def extract_code_blocks(page, language):
    """Returns the `language` code blocks of `page` under docs/, so that tests run the documented examples."""
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())
