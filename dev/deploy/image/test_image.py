"""Runs the built image from its own config as a container engine would: read-only root and no capabilities."""

import json
import shutil
import subprocess
from pathlib import Path

import httpx
import openai
import pytest
import yaml

from callgate.demo.mock_responses import Turn
from tests.support.otlp_receiver import OtlpReceiver
from tests.support.polling import wait_until
from tests.support.provider import Provider
from tests.support.proxy import CALLGATE
from tests.support.sdks import Agent

IMAGE = "localhost/callgate"
URL = "http://127.0.0.1:8484"
POLICY = "version: 1\non_deny: error\nrules: [{id: refunds, allow: refund, limit: 1/day}]"
# Each step execs the next, so the process that the test signals is Callgate itself.
ENTER = """
root=$1 config=$2 state=$3 user=$4 group=$5 workdir=$6
shift 6
mount --bind "$root" "$root"
mount --rbind /dev "$root/dev"
mount -t proc proc "$root/proc"
mount --bind -o ro "$config" "$root/etc/callgate"
[ -z "$state" ] || mount --bind "$state" "$root/var/lib/callgate"
mount -o remount,bind,ro "$root"
exec chroot "$root" setpriv --reuid "$user" --regid "$group" --clear-groups --no-new-privs --bounding-set -all \
  env --ignore-environment --chdir "$workdir" "$@"
"""


def run_buildah(*arguments):
    return subprocess.check_output(["buildah", *arguments], text=True).strip()


class Container:
    def __init__(self, root, directory):
        self.root = root
        self.directory = directory
        self.settings = json.loads(run_buildah("inspect", "--type", "image", IMAGE))["Docker"]["config"]
        self.config = directory / "config"
        self.config.mkdir(mode=0o755)
        self.volume = ""
        self.environment = []

    def add_volume(self):
        """Creates a volume with the owner and mode of its mount point, as container engines do."""
        self.volume = self.directory / "volume"
        subprocess.run(["cp", "--archive", self.root / "var/lib/callgate", self.volume], check=True)
        self.environment.append("XDG_STATE_HOME=/var/lib/callgate")

    def write_config(self, provider):
        config = {"policy": "policy.yaml", "upstreams": {"mock": {"url": provider.url}}}
        (self.config / "config.yaml").write_text(yaml.safe_dump(config))
        (self.config / "policy.yaml").write_text(POLICY)
        self.environment.append("CALLGATE_CONFIG=/etc/callgate/config.yaml")

    def build_command(self, *words):
        settings = self.settings
        parameters = [self.root, self.config, self.volume, *settings["User"].split(":"), settings["WorkingDir"]]
        return [
            "unshare",
            "--mount",
            "sh",
            "-ec",
            ENTER,
            "sh",
            *parameters,
            *settings["Env"],
            *self.environment,
            *words,
        ]

    def run_command(self, *words):
        return subprocess.run(self.build_command(*words), capture_output=True, text=True, timeout=60)

    def start_entrypoint(self):
        with (self.directory / "stdout").open("ab") as stdout:
            return subprocess.Popen(
                self.build_command(*self.settings["Entrypoint"], *self.settings["Cmd"]), stdout=stdout
            )

    def is_healthy(self):
        return self.run_command(*self.settings["Healthcheck"]["Test"][1:]).returncode == 0


@pytest.fixture(scope="module")
def root():
    name = run_buildah("from", "--pull-never", IMAGE)
    mounted = Path(run_buildah("mount", name))
    (mounted / "etc/callgate").mkdir()
    yield mounted
    run_buildah("rm", name)


@pytest.fixture
def container(root, tmp_path):
    container = Container(root, tmp_path)
    yield container
    if container.volume:  # The image's user owns it, so a later unprivileged run could not delete it.
        shutil.rmtree(container.volume)


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


def request_refund(container, provider):
    """Starts the container, has an agent request a refund, and stops it. Returns the calls that the agent ran."""
    provider.set_script(Turn(calls=[("refund", {})]), Turn("Done."))
    agent = Agent(f"{URL}/mock")
    process = container.start_entrypoint()
    try:
        wait_until(container.is_healthy, 60)
        assert httpx.get(f"{URL}/readyz", trust_env=False).is_success
        status = Path(f"/proc/{process.pid}/status").read_text()
        assert "Uid:\t10001\t10001" in status
        assert "CapEff:\t0000000000000000" in status
        agent.send_prompt("chat")
    finally:
        process.terminate()
        assert process.wait(30) == 0
    return agent.executed_calls


def test_image_gates_calls_exports_spans_and_persists_counters_across_restart(container, provider):
    container.write_config(provider)
    container.add_volume()
    assert not container.is_healthy()
    with OtlpReceiver() as receiver:
        container.environment.append(f"OTEL_EXPORTER_OTLP_ENDPOINT={receiver.url}")
        assert request_refund(container, provider) == [("refund", {})]
        with pytest.raises(openai.APIError, match="tool_call_denied"):
            request_refund(container, provider)
    assert [span.name for span in receiver.spans].count("decide refund") == 2
    subprocess.run([*CALLGATE, "audit", "verify", container.directory / "stdout"], check=True)


def test_daily_limit_without_volume_prevents_startup(container, provider):
    container.write_config(provider)
    result = container.run_command("callgate", "serve")
    assert result.returncode == 2
    assert "XDG_STATE_HOME" in result.stderr


def test_root_file_system_is_read_only(container):
    assert "Read-only file system" in container.run_command("touch", "/tmp/file").stderr


def test_image_contains_presets_and_extras(container):
    assert container.run_command("callgate", "test", "preset:coding-agent").returncode == 0
    modules = "azure.identity, botocore.auth, google.auth, callgate.approvals.notifiers.slack"
    assert container.run_command("python", "-c", f"import {modules}").returncode == 0
