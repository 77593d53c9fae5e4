"""Runs `callgate run` as a subprocess with a temporary home and project, and every upstream on loopback."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import yaml

from callgate.demo.mock_responses import Turn
from tests.support.polling import wait_until
from tests.support.proxy import CALLGATE

ADMIN_TOKEN = "an-admin-token-for-tests"
TIMEOUT_SECONDS = 90
CLIENT = [sys.executable, "-S", str(Path(__file__).with_name("client.py"))]


def build_shell_turn(command, name="one"):
    return Turn(calls=[("Bash", {"command": command})], id=name)


class RunHarness:
    """One `callgate run`. Set `environ` before `start_command`. It has no terminal unless the caller passes one."""

    def __init__(self, directory, provider):
        self.directory, self.home, self.project = directory, directory / "home", directory / "project"
        self.home.mkdir(parents=True)
        self.project.mkdir()
        self.process = None
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TERM": "dumb", "LANG": "C.UTF-8"}
        for name, tail in (("OPENAI", "/v1"), ("ANTHROPIC", ""), ("GEMINI", "")):
            self.environ[f"CALLGATE_UPSTREAMS__{name}__URL"] = provider.url + tail

    def write_file(self, file, text):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def start_command(self, command, *flags, config=None, prefix=(), **popen):
        if config is not None:
            flags += ("--config", str(self.write_file(self.directory / "config.yaml", yaml.safe_dump(config))))
            if "upstreams" in config:
                self.environ = {name: text for name, text in self.environ.items() if "UPSTREAMS__" not in name}
        with (self.directory / "stdout").open("wb") as out, (self.directory / "stderr").open("wb") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, "start_new_session": True} | popen
            argv = [*prefix, *CALLGATE, "run", *flags, "--", *command]
            self.process = subprocess.Popen(argv, cwd=self.project, env=self.environ, **options)
        return self

    def run_command(self, command, *flags, **options):
        """Runs `command` and returns the exit status."""
        return self.start_command(command, *flags, **options).wait_for_exit()

    def wait_for_exit(self):
        return self.process.wait(TIMEOUT_SECONDS)

    def wait_until(self, condition):
        def check_condition():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, f"the run ended: {self.stderr}"
            return value

        return wait_until(check_condition, TIMEOUT_SECONDS)

    @property
    def stdout(self):
        return (self.directory / "stdout").read_text()

    @property
    def stderr(self):
        return (self.directory / "stderr").read_text()

    @property
    def audit_file(self):
        return Path(re.search(r"Audit log: (.*)", self.stderr)[1])

    def read_records(self):
        return [json.loads(line) for line in self.audit_file.read_text().splitlines()]

    def call_admin_api(self, path, body=None, *, link=None):
        """Sends an admin API request. `link` is the console URL with its token, as printed on a terminal."""
        if not link:
            link = self.wait_until(lambda: re.search(r"Console: (\S+)", self.stderr))[1] + f"/#token={ADMIN_TOKEN}"
        url, token = link.split("/#token=")
        with httpx.Client(headers={"authorization": f"Bearer {token}"}, trust_env=False, verify=False) as client:
            response = client.request("POST" if body else "GET", f"{url}/api/{path}", json=body, timeout=30)
        return response.raise_for_status().json()

    def wait_for_approval_request(self, **options):
        return self.wait_until(lambda: self.call_admin_api("approvals", **options)["approvals"])[0]

    def submit_response(self, request, action, reason="", **options):
        self.call_admin_api(f"approvals/{request['id']}/{action}", {"approver": "tester", "reason": reason}, **options)

    def __enter__(self):
        return self

    def __exit__(self, *args):
        if self.process and self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
