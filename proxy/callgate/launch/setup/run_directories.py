"""Session ids, and the directories that hold a run's logs and a project's grants."""

import contextlib
import hashlib
import os
import secrets
import time
from pathlib import Path

from callgate.config.state import get_state_directory
from callgate.errors import UserError

FALLBACK_DIRECTORIES = ("/var/tmp", "/tmp")  # /var/tmp comes first because it persists across reboots.
AUDIT_FILE = "audit.jsonl"
GRANTS_FILE = "remembered.yaml"


def generate_session_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


def create_run_directory(session: str) -> Path:
    """Creates a mode 0700 directory for `session`, outside the agent-writable project directory if possible."""
    fallbacks = [Path(parent, f"callgate-{session}") for parent in FALLBACK_DIRECTORIES]
    candidates = [
        directory.resolve()
        for directory in (get_state_directory() / "runs" / session, *fallbacks)
        if directory.is_absolute()
    ]
    for directory in sorted(candidates, key=lambda directory: directory.is_relative_to(Path.cwd())):
        with contextlib.suppress(OSError):
            directory.mkdir(0o700, parents=True)
            return directory
    raise UserError(
        f"Cannot create the audit log directory in {get_state_directory()}. Set XDG_STATE_HOME to a writable directory."
    )


def get_project_directory() -> Path:
    """Returns the state directory of the current project. A digest of its path distinguishes equal names."""
    project = Path.cwd()
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:16]
    return get_state_directory() / "projects" / f"{project.name[:40]}-{digest}"


def find_last_audit_file() -> Path | None:
    """Returns the most recently modified audit log of this user's runs."""
    files = list(get_state_directory().glob(f"runs/*/{AUDIT_FILE}"))
    for parent in FALLBACK_DIRECTORIES:
        fallbacks = [Path(directory, AUDIT_FILE) for directory in Path(parent).glob("callgate-[0-9]*")]
        files += [file for file in fallbacks if os.path.isfile(file) and file.stat().st_uid == os.geteuid()]  # noqa: PTH113
    return max(files, key=lambda file: file.stat().st_mtime_ns, default=None)
