"""Runs `callgate serve` as a subprocess, with every upstream set to a mock provider on loopback."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import yaml

from callgate.demo import mock_responses
from tests.support.polling import wait_until

CALLGATE = [sys.executable, "-m", "callgate"]
APIS = tuple(mock_responses.PATHS)


def build_clean_environment(**overrides):
    """Returns `os.environ` without Callgate, OpenTelemetry and HTTP proxy variables, updated with `overrides`."""
    inherited = {
        name: text for name, text in os.environ.items() if not re.match(r"(?i)CALLGATE_|OTEL_|.*_PROXY$", name)
    }
    return inherited | overrides


class Proxy:
    """A running proxy. `policy` is YAML text, a dict, `preset:NAME` or None. `config` has top-level config keys.

    The default upstreams are `mock`, `loose` (lenient) and `openai`. Ports are ephemeral: see `url` and, with
    `admin={"listen": "127.0.0.1:0", ...}`, `admin_url`. `popen` is passed to subprocess.Popen.
    """

    def __init__(self, directory, provider, policy, *, env=None, popen=None, **config):
        self.directory, self.provider = Path(directory), provider
        self.directory.mkdir(exist_ok=True)
        self.policy_file, self.config_file = self.directory / "policy.yaml", self.directory / "config.yaml"
        if policy and not str(policy).startswith("preset:"):
            self.policy_file.write_text(policy if isinstance(policy, str) else yaml.safe_dump(policy))
            policy = "policy.yaml"
        upstreams = {
            "mock": {"url": provider.url},
            "loose": {"url": provider.url, "lenient": True},
            "openai": {"url": f"{provider.url}/v1"},
        }
        settings = {"listen": "127.0.0.1:0", "upstreams": upstreams, **({"policy": policy} if policy else {})}
        self.config_file.write_text(yaml.safe_dump(settings | config))
        with (self.directory / "stdout").open("wb") as out, (self.directory / "stderr").open("wb") as err:
            options = {"stdout": out, "stderr": err, "cwd": self.directory, "start_new_session": True, **(popen or {})}
            command = [*CALLGATE, "serve", "--config", str(self.config_file)]
            self.process = subprocess.Popen(command, env=build_clean_environment(**(env or {})), **options)
        self.http = httpx.Client(trust_env=False, timeout=30, verify=False)
        try:
            self.port = int(wait_until(self._find_listen_message, 60)[1])
        except AssertionError:
            self.stop_process()
            raise
        self.url = f"http://127.0.0.1:{self.port}"
        console = re.search(r"Console and metrics: (\S+)", self.read_stderr())
        self.admin_url = console[1] if console else None

    def _find_listen_message(self):
        assert self.process.poll() is None, f"callgate serve exited: {self.read_stderr()}"
        return re.search(r"listening on \S+:(\d+)\.", self.read_stderr())

    def send_request(self, api="chat", *, streamed=True, upstream="mock", headers=None, **fields):
        """Sends a first-turn request with `fields` added to its body, and returns the httpx response."""
        path, body = mock_responses.build_request(api, streamed=streamed)
        return self.http.post(f"{self.url}/{upstream}{path}", json=body | fields, headers=headers)

    def read_stderr(self):
        return (self.directory / "stderr").read_text()

    def read_records(self):
        """Returns the audit records written to stdout so far."""
        return [json.loads(line) for line in (self.directory / "stdout").read_bytes().split(b"\n")[:-1]]

    def wait_for_records(self, response):
        """Waits for the terminal record of `response`'s request, and returns all of that request's records."""
        request_id = response.headers["x-callgate-request-id"]

        def get_final_records():
            records = [record for record in self.read_records() if record.get("request_id") == request_id]
            return records if any(record["type"] in ("done", "error") for record in records) else None

        return wait_until(get_final_records)

    def stop_process(self):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *args):
        self.stop_process()
