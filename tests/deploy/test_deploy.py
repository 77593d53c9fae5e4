"""Tests of the Dockerfile and deploy/ that need neither Helm nor an image builder. dev/deploy has the others."""

import os
import re
import subprocess
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from callgate import __version__
from callgate.config.load import load_config
from callgate.policy import load_policy
from tests.support.paths import REPOSITORY_ROOT

DOCKERFILE = (REPOSITORY_ROOT / "Dockerfile").read_text()
IMAGE_ENVIRON = dict(re.findall(r"(CALLGATE_\w+)=(\S+)", DOCKERFILE))
PROBE = ["python", re.search(r"COPY deploy/probe.py (\S+)", DOCKERFILE)[1]]
SECRETS = {"openai-api-key": "sk-1\n"}
PYPROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())


def load_image_config(environ, mount, directory):
    """Returns the config that the image loads with `environ` when `directory` is mounted at `mount`."""
    path = directory / Path(environ["CALLGATE_CONFIG"]).relative_to(mount)
    config = load_config(None, environ=IMAGE_ENVIRON | environ | {"CALLGATE_CONFIG": str(path)})
    assert load_policy(config.policy, cwd=directory).mode == "enforce"
    assert config.upstreams["openai"].api_key.get_secret_value() == "sk-1"
    return config


class Sidecar:
    def __init__(self, directory):
        text = (REPOSITORY_ROOT / "deploy/kubernetes/sidecar.yaml").read_text()
        config_map, deployment = yaml.safe_load_all(text)
        self.pod = deployment["spec"]["template"]["spec"]
        (self.callgate,) = self.pod["initContainers"]
        (mount,) = self.callgate["volumeMounts"]
        assert self.pod["volumes"] == [{"name": mount["name"], "configMap": {"name": config_map["metadata"]["name"]}}]
        for file, content in config_map["data"].items():
            (directory / file).write_text(content)
        environ = {
            item["name"]: item.get("value") or SECRETS[item["valueFrom"]["secretKeyRef"]["key"]]
            for item in self.callgate["env"]
        }
        self.config = load_image_config(environ, mount["mountPath"], directory)


def test_image_listens_on_all_interfaces_at_exposed_port():
    listen = load_config(None, environ=IMAGE_ENVIRON).listen
    assert listen.host == "0.0.0.0"
    assert f"EXPOSE {listen.port}\n" in DOCKERFILE


def test_build_context_matches_dockerfile_copy_sources():
    copied = {name for line in re.findall(r"^COPY (?!--from)(.*)", DOCKERFILE, re.M) for name in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (REPOSITORY_ROOT / ".dockerignore").read_text(), re.M))
    assert all((REPOSITORY_ROOT / name).exists() for name in copied)


def test_compose_shares_loopback_and_only_callgate_has_api_key():
    directory = REPOSITORY_ROOT / "deploy/compose"
    callgate, app = yaml.safe_load((directory / "compose.yaml").read_text())["services"].values()
    source, mount, _ = callgate["volumes"][0].split(":")
    config = load_image_config(callgate["environment"] | {"OPENAI_API_KEY": "sk-1"}, mount, directory / source)
    assert config.listen.is_loopback and app["network_mode"] == "service:callgate"
    assert app["environment"] == {"OPENAI_BASE_URL": f"http://{config.listen}/v1", "OPENAI_API_KEY": "held-by-callgate"}
    assert callgate["healthcheck"]["test"] == ["CMD", *PROBE, f"http://{config.listen}/readyz"]
    state = callgate["environment"]["XDG_STATE_HOME"]
    assert callgate["volumes"][1] == f"state:{state}" and f"-o 10001 -g 10001 -m 700 {state}\n" in DOCKERFILE
    assert int(callgate["stop_grace_period"].removesuffix("s")) > config.limits.drain


def test_sidecar_shares_loopback_and_only_callgate_has_api_key(tmp_path):
    sidecar = Sidecar(tmp_path)
    listen, (app,) = sidecar.config.listen, sidecar.pod["containers"]
    assert listen.is_loopback and sidecar.callgate["restartPolicy"] == "Always"
    assert {"name": "OPENAI_BASE_URL", "value": f"http://{listen}/v1"} in app["env"]
    assert "secret" not in yaml.safe_dump(app).lower()
    for run_probe, path in [("startupProbe", "readyz"), ("readinessProbe", "readyz"), ("livenessProbe", "healthz")]:
        assert sidecar.callgate[run_probe]["exec"]["command"] == [*PROBE, f"http://{listen}/{path}"]


def test_sidecar_is_hardened_and_grace_period_exceeds_drain_timeout(tmp_path):
    sidecar = Sidecar(tmp_path)
    security, limits = sidecar.callgate["securityContext"], sidecar.config.limits
    assert sidecar.pod["terminationGracePeriodSeconds"] > limits.drain
    assert int(sidecar.callgate["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30 > limits.total_held_bytes
    assert f"USER {security['runAsUser']}:" in DOCKERFILE
    assert security["runAsNonRoot"] and security["readOnlyRootFilesystem"] and not security["allowPrivilegeEscalation"]


@pytest.mark.parametrize("file", ["callgate/values.yaml", "example-values.yaml"])
def test_chart_values_contain_valid_config_and_policy(tmp_path, file):
    values = yaml.safe_load((REPOSITORY_ROOT / "deploy/helm" / file).read_text())
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(values["config"] | {"admin": {"token": "0" * 32}}))
    for name, text in {"policy.yaml": values["policy"], **values["files"]}.items():
        (tmp_path / name).write_text(text)
    config = load_config(tmp_path / "config.yaml", environ=IMAGE_ENVIRON | {"OPENAI_API_KEY": "sk-1"})
    assert config.identity.required == any(upstream.api_key for upstream in config.upstreams.values())
    assert load_policy(str(tmp_path / "policy.yaml"), cwd=tmp_path).mode == "enforce"
    assert all(load_policy(str(agent.policy), cwd=tmp_path).rules for agent in config.agents.values())


def test_image_tags_match_package_version():
    assert (
        yaml.safe_load((REPOSITORY_ROOT / "deploy/helm/callgate/Chart.yaml").read_text())["appVersion"] == __version__
    )
    for file in ("deploy/compose/compose.yaml", "deploy/kubernetes/sidecar.yaml", "docs/deployment.md"):
        assert set(re.findall(r"callgate:(\d+\.[\d.]+)", (REPOSITORY_ROOT / file).read_text())) == {__version__}, file


def iter_extra_requirements(extra):
    """Yields the requirements of `extra`, including those of nested extras."""
    for requirement in map(Requirement, PYPROJECT["project"]["optional-dependencies"][extra]):
        if requirement.name == "callgate":
            for inner in requirement.extras:
                yield from iter_extra_requirements(inner)
        else:
            yield requirement


def iter_pins(lock):
    """Yields each requirement in `lock`, and whether it is a direct dependency in pyproject.toml."""
    text = (REPOSITORY_ROOT / lock).read_text()
    assert "://" not in text, "a lock names no registry or host"
    for entry in re.split(r"\n(?=[^\s#])", text)[1:]:
        assert re.match(r"[\w.-]+==.* \\\n +--hash=sha256:\w{64}", entry)
        yield Requirement(entry.partition(" \\")[0]), "callgate (pyproject.toml)" in entry


def assert_pinned(requirements, pins):
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        versions = [spec.version for pin in pins if pin.name == name for spec in pin.specifier]
        assert versions and all(version in requirement.specifier for version in versions), f"{name}: run `make lock`"


def test_lock_files_satisfy_pyproject():
    expected = [*map(Requirement, PYPROJECT["project"]["dependencies"]), *iter_extra_requirements("image")]
    direct = [pin for pin, is_direct in iter_pins("deploy/runtime.lock") if is_direct]
    assert {pin.name for pin in direct} == {canonicalize_name(each.name) for each in expected}, "run `make lock`"
    assert_pinned(expected, direct)
    build_pins = [pin for pin, _ in iter_pins("deploy/build.lock")]
    assert_pinned(map(Requirement, PYPROJECT["build-system"]["requires"]), build_pins)
    groups = PYPROJECT["dependency-groups"]
    development_pins = [pin for pin, _ in iter_pins("dev/requirements.lock")]
    assert_pinned(map(Requirement, [*groups["test"], *groups["lint"]]), development_pins)


def test_python_version_matches_requires_python_and_base_image():
    version = (REPOSITORY_ROOT / ".python-version").read_text().strip()
    assert version in SpecifierSet(PYPROJECT["project"]["requires-python"])
    assert f"ARG BASE=python:{version}-" in (REPOSITORY_ROOT / "Dockerfile").read_text()


class AliveButNotReady(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/healthz" else 503)
        self.end_headers()


def test_probe_uses_configured_port_and_fails_on_error_status(tmp_path):
    def run_probe(*arguments):
        command = [sys.executable, REPOSITORY_ROOT / "deploy/probe.py", *arguments]
        result = subprocess.run(command, env=os.environ | IMAGE_ENVIRON | environ, capture_output=True, text=True)
        return result.returncode, result.stderr

    with HTTPServer(("127.0.0.1", 0), AliveButNotReady) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        (tmp_path / "c.yaml").write_text(f"listen: 0.0.0.0:{server.server_port}")
        # If the probe used `http_proxy`, the path would be an absolute URL and the status 503.
        environ = {"CALLGATE_CONFIG": str(tmp_path / "c.yaml"), "http_proxy": url, "no_proxy": ""}
        assert run_probe() == (0, "")
        assert run_probe(f"{url}/readyz") == (1, f"{url}/readyz: HTTP Error 503: Service Unavailable\n")
        server.shutdown()
