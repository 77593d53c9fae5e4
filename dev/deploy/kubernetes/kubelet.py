"""A fake kubelet that runs a pod's Callgate container as a process, with the pod's volumes and variables."""

import base64
import contextlib
import subprocess
import sys

import httpx

from dev.deploy.programs import ROOT, run_process
from tests.support.polling import wait_until
from tests.support.proxy import CALLGATE, build_clean_environment

PROBE = ROOT / "deploy/probe.py"
# An overlay mount exposes the pod's volumes under /etc to this process only.
MOUNT = 'mount -t overlay overlay -o "lowerdir=$0/etc:/etc" /etc && exec "$@"'


@contextlib.contextmanager
def start_pod(namespace, pod, root):
    """Starts the pod's container, and yields once its startup, readiness and liveness probes pass."""
    spec = pod["spec"]
    (container,) = [each for each in spec.get("initContainers", []) + spec["containers"] if each["name"] == "callgate"]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        directory = root / mount["mountPath"].lstrip("/")
        directory.mkdir(parents=True)
        for name, text in _read_volume_files(namespace, volumes[mount["name"]]).items():
            (directory / name).write_text(text)
    command = ["unshare", "--mount", "sh", "-c", MOUNT, root, *CALLGATE, "serve"]
    with run_process(
        command, env=build_clean_environment(**_resolve_variables(namespace, container)), cwd=root
    ) as process:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            wait_until(lambda probe=probe: process.poll() is not None or _run_probe(container, container[probe]), 60)
        assert process.poll() is None
        yield


def _read_secret(namespace, name):
    return {key: base64.b64decode(value).decode() for key, value in namespace.get("secret", name)["data"].items()}


def _read_volume_files(namespace, volume):
    if "configMap" in volume:
        return namespace.get("configmap", volume["configMap"]["name"])["data"]
    sources = [source["secret"] for source in volume["projected"]["sources"]]
    return {
        item["path"]: _read_secret(namespace, each["name"])[item["key"]] for each in sources for item in each["items"]
    }


def _resolve_variables(namespace, container):
    variables = {}
    for source in container.get("envFrom", []):
        variables |= _read_secret(namespace, source["secretRef"]["name"])
    for entry in container["env"]:
        if "value" in entry:
            variables[entry["name"]] = entry["value"]
        else:
            reference = entry["valueFrom"]["secretKeyRef"]
            variables[entry["name"]] = _read_secret(namespace, reference["name"])[reference["key"]]
    return variables


def _run_probe(container, probe):
    if "exec" in probe:
        url = probe["exec"]["command"][-1]
        return subprocess.run([sys.executable, PROBE, url], capture_output=True).returncode == 0
    get = probe["httpGet"]
    port = next(port["containerPort"] for port in container["ports"] if port["name"] == get["port"])
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{get['scheme'].lower()}://127.0.0.1:{port}{get['path']}", verify=False).is_success
    return False
