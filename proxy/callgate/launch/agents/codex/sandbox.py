"""Codex's sandbox, configured through a permission profile.

The profile denies no read. If it did, an approved command could neither read that path nor use the network.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from callgate.launch.agents.codex.settings import SYSTEM_DIRECTORY, to_arguments
from callgate.launch.agents.settings_files import Table, get_table, read_toml
from callgate.launch.host import host_paths
from callgate.launch.host.programs import run_program
from callgate.launch.sandbox import shell_script
from callgate.launch.sandbox.endpoints import LOOPBACK, get_host, get_loopback_ports
from callgate.launch.sandbox.spec import SandboxSpec

PROFILE = "callgate"
BUILT_IN_PROFILES = (":read-only", ":workspace", ":danger-full-access")
SANDBOX_KEYS = ("sandbox_mode", "default_permissions", "permissions")
REQUIREMENTS = ("sandbox", "permission", "network")
"""Substrings of the names of managed requirements that can replace a profile or enable its network access."""
HAS_NETWORK_NAMESPACE = sys.platform == "linux"
"""Only there does Codex's network proxy let a command bind a port without reaching the host's loopback ports."""
PROXY_VARIABLE = re.compile(r"(?!\d)\w*proxy\w*", re.I | re.ASCII)
PROBE_SCRIPT = """
if (echo >>"$0") 2>/dev/null; then echo open
elif [ -n "$1" ] && [ "$(readlink "$1")" = "$2" ]; then echo open
else echo confined
fi
"""


def build_overrides(spec: SandboxSpec, settings: Table) -> Table:
    """Returns the overrides that define the profile. Stricter values in the user's `settings` are preserved."""
    writable = [*spec.writable, *spec.git_directories, *spec.caches]
    limits = get_table(settings, "sandbox_workspace_write")
    if limits.get("exclude_slash_tmp"):
        writable = [path for path in writable if path != host_paths.resolve_path("/tmp")]
    if limits.get("exclude_tmpdir_env_var"):
        writable = [path for path in writable if path not in spec.temporary or path == host_paths.resolve_path("/tmp")]
    if settings.get("sandbox_mode") == "read-only" or settings.get("default_permissions") == ":read-only":
        writable = []
    hooks = [directory / "hooks" for directory in spec.git_directories]  # Codex also protects a missing path.
    read_only = [
        path for path in (*spec.read_only, *spec.callgate_paths, *hooks) if host_paths.is_within(path, writable)
    ]
    filesystem = {
        ":root": "read",
        **dict.fromkeys(map(str, writable), "write"),
        **dict.fromkeys(map(str, read_only), "read"),
    }
    # `allow_local_binding` sets NO_PROXY, so that a test reaches its own server, and permits private addresses.
    network = {"enabled": HAS_NETWORK_NAMESPACE, "allow_local_binding": HAS_NETWORK_NAMESPACE}
    return {
        "default_permissions": PROFILE,
        f"permissions.{PROFILE}": {"filesystem": filesystem, "network": network},
        "features.network_proxy": HAS_NETWORK_NAMESPACE,
        "suppress_unstable_features_warning": True,
    }


def build_endpoint_overrides(endpoints: Sequence[str], scratch: Path, environ: Mapping[str, str]) -> Table:
    """Returns the overrides that open the hosts of `endpoints`. Codex cannot restrict a host to one port."""
    hosts = dict.fromkeys(map(get_host, endpoints), "allow")
    commands = [shell_script.build_bridge_commands(get_loopback_ports(endpoints))]
    # Codex kills a command that asks its proxy for a closed host, so the user's proxy variables are restored wherever
    # it serves no purpose: with no remote host open, and outside the sandbox, where an allow rule runs a command.
    is_unused = "true" if hosts.keys() <= {LOOPBACK} else '[ -z "${CALLGATE_SANDBOX-}" ]'
    exports = [
        f"export {name}={shlex.quote(value)}" for name, value in environ.items() if PROXY_VARIABLE.fullmatch(name)
    ]
    condition = f'if [ -n "${{CODEX_NETWORK_PROXY_ACTIVE-}}" ] && {is_unused}; then'
    epilogue = "\n".join([condition, "unset $(compgen -e | grep -i proxy)", *exports, "fi"])
    script = shell_script.write_script(scratch, commands, environ.get("BASH_ENV"), epilogue)
    return {f"permissions.{PROFILE}.network.domains": hosts, "shell_environment_policy.set.BASH_ENV": str(script)}


def check_profile_conflict(settings: Table) -> str | None:
    """Returns the reason that the user's `settings` conflict with Callgate's profile, or None."""
    selected_profile = settings.get("default_permissions")
    if selected_profile is not None and selected_profile not in BUILT_IN_PROFILES:
        return f"Codex keeps your permission profile `{selected_profile}`, and Callgate cannot tell what that allows."
    if PROFILE in get_table(settings, "permissions"):
        return f"Codex's settings already have a permission profile `{PROFILE}`. Rename it."
    return None


def check_availability(
    program: Sequence[str], overrides: Table, scratch: Path, environ: Mapping[str, str]
) -> str | None:
    """Runs a sandboxed command that must neither write a canary nor have the host's network. Returns the failure."""
    canary = scratch / "canary"
    canary.touch()
    arguments = [os.fspath(canary)]
    if HAS_NETWORK_NAMESPACE:
        arguments += [shell_script.NETWORK_NAMESPACE, shell_script.get_network_namespace()]
    command = [*program, "sandbox", *to_arguments(overrides), "-P", PROFILE, "--include-managed-config"]
    probe = run_program([*command, "--", "/bin/sh", "-c", PROBE_SCRIPT, *arguments], environ)
    if probe.output.strip() == "confined":
        return None
    return f"Codex's sandbox failed a probe ({probe.last_error_line}). It needs bubblewrap and user namespaces."


def check_managed_settings(result: Table) -> str | None:
    """Returns the reason that managed settings, or the requirements in `result`, override the profile, or None."""
    managed = SYSTEM_DIRECTORY / "managed_config.toml"
    if key := next(filter(read_toml(managed).get, SANDBOX_KEYS), None):
        return f"`{key}` in {managed} overrides the sandbox that Callgate sets."
    if "requirements" not in result:
        return "Codex did not say whether an administrator's requirements change its sandbox."
    for key, value in get_table(result, "requirements").items():
        if value and any(word in key.lower() for word in REQUIREMENTS):
            return f"An administrator's requirement (`{key}`) may override the sandbox that Callgate sets."
    return None
