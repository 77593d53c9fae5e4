"""A client for Codex's app server, which uses JSON-RPC over stdin and stdout."""

import contextlib
import json
import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import IO

from callgate import __version__
from callgate.launch.agents.codex.settings import to_arguments
from callgate.launch.agents.permission_hook import ForwardedApprovals
from callgate.launch.agents.settings_files import Table, get_list, get_table
from callgate.launch.host.programs import TIMEOUT_SECONDS

READ_REQUIREMENTS = "configRequirements/read"
LIST_HOOKS = "hooks/list"
REQUESTS: dict[str, Table | None] = {
    "initialize": {"clientInfo": {"name": "callgate", "version": __version__}},
    READ_REQUIREMENTS: None,
    LIST_HOOKS: {},
}


def query_app_server(
    codex: Sequence[str], environ: Mapping[str, str], approvals: ForwardedApprovals | None
) -> tuple[Table, Table]:
    """Returns the administrator's requirements, and the overrides that install the hook of `approvals`.

    Codex runs only hooks with a trusted hash, which it computes. A table is empty if its query failed.
    """
    overrides: Table = {"hooks.PermissionRequest": approvals.build_hook_settings()} if approvals else {}
    results = _call_methods([*codex, *to_arguments(overrides)], environ)
    requirements = get_table(results, READ_REQUIREMENTS)
    for hook in (hook for entry in get_list(results, LIST_HOOKS, "data") for hook in get_list(entry, "hooks")):
        if approvals and hook.get("command") == approvals.build_hook_command():
            state = {hook.get("key"): {"trusted_hash": hook.get("currentHash")}}
            return requirements, overrides | {"hooks.state": state}
    return requirements, {}


def _call_methods(codex: Sequence[str], environ: Mapping[str, str]) -> Table:
    """Returns the result of each of REQUESTS, by method, up to the first failure."""
    pipe = subprocess.PIPE
    try:
        server = subprocess.Popen(
            [*codex, "app-server"], env=environ, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
    except OSError:
        return {}
    assert server.stdin and server.stdout
    deadline = threading.Timer(TIMEOUT_SECONDS, server.kill)
    deadline.start()
    results = {}
    with contextlib.suppress(OSError, ValueError), server:  # The server exits when its stdin is closed.
        for method, params in REQUESTS.items():
            results[method] = _call_method(server.stdin, server.stdout, method, params)
    deadline.cancel()
    return results


def _call_method(requests: IO[bytes], responses: IO[bytes], method: str, params: Table | None) -> Table:
    requests.write(json.dumps({"id": method, "method": method, "params": params}).encode() + b"\n")
    requests.flush()
    for line in responses:
        response = get_table(json.loads(line))
        if response.get("id") == method:
            return get_table(response, "result")
    return {}
