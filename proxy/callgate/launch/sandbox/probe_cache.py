"""Skips a sandbox probe that has already passed in this project with the same agent version and settings."""

import contextlib
import hashlib
import json
from collections.abc import Callable

from callgate.launch.agents.settings_files import read_text
from callgate.launch.host import host_paths
from callgate.launch.sandbox.spec import SandboxSpec
from callgate.launch.setup.run_directories import get_project_directory

FILE_NAME = "sandbox-probes"
MAX_DIGESTS = 16


def run_cached_probe(probe: Callable[[], str | None], spec: SandboxSpec, version: str, settings: object) -> str | None:
    """Returns the failure reason from `probe`, or None. Only a pass is cached, and never where the agent can write."""
    file = get_project_directory() / FILE_NAME
    if not version or host_paths.is_within(file, [*spec.writable, *spec.caches]):
        return probe()
    digest = hashlib.sha256(json.dumps([version, settings], default=str).encode()).hexdigest()
    digests = read_text(file).split()
    if digest in digests:
        return None
    if reason := probe():
        return reason
    with contextlib.suppress(OSError):
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        file.write_text("\n".join([*digests, digest][-MAX_DIGESTS:]))
    return None
