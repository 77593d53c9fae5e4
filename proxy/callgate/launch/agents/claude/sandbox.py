"""Claude Code's sandbox: the settings that enable it, and detection of user settings that weaken it."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from callgate.launch.agents.claude.settings import SettingsLayer, resolve_rule_path
from callgate.launch.agents.settings_files import Table, get_list, get_table
from callgate.launch.host import host_paths
from callgate.launch.host.programs import run_program
from callgate.launch.sandbox import stand_ins
from callgate.launch.sandbox.spec import SandboxSpec, to_glob

PACKAGES = {"bwrap": "bubblewrap", "socat": "socat"}
PROBE_COMMAND = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev /bin/sh -c :"
MANAGED_PREFERENCES = Path("/Library/Managed Preferences")
SAFE_KEYS = re.compile(
    r"enabled|failIfUnavailable|autoAllowBashIfSandboxed|allowUnsandboxedCommands|allowManaged\w+Only"
    r"|(ignoreViolations|credentials|limits)(\..*)?"
    r"|filesystem\.(denyRead|denyWrite|allowWrite|allowManagedReadPathsOnly)"
    r"|network\.(deniedDomains|allowedDomains|strictAllowlist|allowManagedDomainsOnly)"
)
"""Any other `sandbox` key may weaken it. `allowedDomains` and `allowWrite` have their own handling."""


def build_settings(spec: SandboxSpec, layers: Sequence[SettingsLayer], endpoints: Sequence[str] = ()) -> Table:
    """Returns the sandbox settings. Claude Code concatenates their lists with those of its other settings."""
    # On macOS, Claude Code denies access to a masked file, so listing one is as strict as `denyRead`.
    patterns = {
        path: stand_ins.build_file_pattern(path, endpoints)
        for path in spec.unreadable
        if stand_ins.is_settings_file(path)
    }
    hidden = [to_glob(path) for path in (*spec.unreadable, *spec.callgate_paths) if path not in patterns]
    masks = [
        {"path": str(path), "mode": "mask", "extract": pattern, "onExtractNoMatch": "deny", "injectHosts": []}
        for path, pattern in patterns.items()
        if pattern
    ]
    sandbox: Table = {
        "enabled": True,
        "failIfUnavailable": True,
        "filesystem": {
            "allowWrite": [str(path) for path in (*spec.writable, *spec.caches)],
            "denyRead": hidden,
            "denyWrite": [*map(str, spec.read_only), *hidden],
        },
        "credentials": {"files": masks},
        "network": _build_network_settings(layers, endpoints),
    }
    if not any("autoAllowBashIfSandboxed" in get_table(layer.settings, "sandbox") for layer in layers):
        sandbox["autoAllowBashIfSandboxed"] = True
    return {"sandbox": sandbox}


def list_allowed_domains(layers: Iterable[SettingsLayer]) -> list[str]:
    """Returns the domains that `layers` open to the sandbox, which include those of `WebFetch` rules."""
    domains = []
    for layer in layers:
        rules = "\n".join(map(str, get_list(layer.settings, "permissions", "allow")))
        domains += re.findall(r"WebFetch\(domain:(.+)\)", rules)
        domains += map(str, get_list(layer.settings, "sandbox", "network", "allowedDomains"))
    return domains


def _build_network_settings(layers: Sequence[SettingsLayer], endpoints: Sequence[str]) -> Table:
    """Opens `endpoints` only. `strictAllowlist` also disables the `allowed_domains` argument of the shell tool."""
    if not endpoints:
        return {"deniedDomains": ["*"]}
    by_user = list_allowed_domains(layer for layer in layers if not layer.in_project)
    in_project = list_allowed_domains(layer for layer in layers if layer.in_project)
    return {
        "allowedDomains": [endpoint for endpoint in endpoints if endpoint not in by_user],
        "deniedDomains": [domain for domain in in_project if domain not in endpoints],
        "strictAllowlist": True,
    }


def check_dependencies(environ: Mapping[str, str]) -> str | None:
    """Returns the reason that the sandbox cannot start on this host, or None if it can."""
    if sys.platform == "linux":
        if missing := [name for binary, name in PACKAGES.items() if not shutil.which(binary, path=environ.get("PATH"))]:
            return f"Claude Code's sandbox needs {' and '.join(missing)}: try `apt install {' '.join(missing)}`."
        probe = run_program(PROBE_COMMAND.split(), environ)
        if not probe.succeeded:
            return f"bubblewrap does not work here ({probe.last_error_line}). It needs unprivileged user namespaces."
    return None


def check_status(program: Sequence[str], settings_file: Path, environ: Mapping[str, str]) -> str | None:
    """Returns the reason that Claude Code does not enable its sandbox with `settings_file`, or None if it does."""
    # A version without this subcommand would send it to the model as a prompt.
    if "sandbox status" not in run_program([*program, "sandbox", "status", "--help"], environ).output:
        return "This Claude Code cannot report on its sandbox. Install a newer one."
    result = run_program([*program, "--settings", str(settings_file), "sandbox", "status"], environ)
    try:
        status = get_table(json.loads(result.output))
    except ValueError:
        return f"Claude Code did not report on its sandbox ({result.last_error_line})."
    if status.get("enabled") is not True:
        return f"Claude Code keeps its sandbox off: {status.get('unavailableReason') or 'its settings say so'}."
    return None


def find_policy_gaps(
    spec: SandboxSpec, layers: Sequence[SettingsLayer], added_directories: Sequence[str]
) -> Iterator[str]:
    """Yields a message for each setting that exceeds the spec. `added_directories` are the values of `--add-dir`."""
    writable_entries = [("its working directory", "."), *(("--add-dir", name) for name in added_directories)]
    for source, settings, _ in layers:
        for key, value in _flatten_settings(get_table(settings, "sandbox")):
            if value and not SAFE_KEYS.fullmatch(key):
                yield f"`sandbox.{key}` in {source} may weaken Claude Code's sandbox."
        directories = [
            *get_list(settings, "sandbox", "filesystem", "allowWrite"),
            *get_list(settings, "permissions", "additionalDirectories"),
        ]
        edits = [
            re.fullmatch(r"Edit\((.+)\)", str(rule).strip()) for rule in get_list(settings, "permissions", "allow")
        ]
        directories += [resolve_rule_path(edit[1], source) for edit in edits if edit]
        writable_entries += [(str(source), str(name)) for name in directories]
    for source, name in writable_entries:
        path = host_paths.resolve_path(resolve_rule_path(name, source) if name.startswith(("~", "//")) else name)
        if not host_paths.is_within(path, [*spec.writable, *spec.caches]):
            yield f"Claude Code lets commands write {path} ({source}), and the policy's `extra_writable` lacks it."
    if any(MANAGED_PREFERENCES.glob("**/com.anthropic.claudecode.plist")):
        yield "A device profile manages Claude Code, and Callgate cannot tell what it exempts."


def _flatten_settings(settings: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
