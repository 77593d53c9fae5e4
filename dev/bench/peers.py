"""The proxies under comparison, each in front of the same loopback provider."""

import contextlib
import json
import os
import re
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from pathlib import Path

from dev.bench import agent_workload, workload
from dev.bench.loopback import HOST, find_free_port
from dev.bench.process import BenchmarkError, Process, start_process
from dev.bench.provider import PacedProvider
from dev.bench.workload import STANDARD_WORKLOAD, Workload

TITLES = {
    "direct": "Direct",
    "nginx": "nginx",
    "relay": "Bare relay",
    "callgate": "Callgate",
    "callgate_baseline": "Earlier Callgate",
    "portkey": "Portkey",
    "litellm": "LiteLLM",
}
RELEASES = ("callgate", "callgate_baseline")
GATES = (*RELEASES, "litellm")
GATEWAYS = ("portkey", "litellm")
"""The peers that translate requests, and so serve only some APIs."""
CA_FILE = "provider-ca.pem"
NGINX = """
user root;  # Ignored unless nginx starts as root, as in a user namespace, where no other user exists.
daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
  access_log off;
  client_body_buffer_size 1m;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream provider { server %(address)s; keepalive 256; }
  server {
    listen %(listen)s;
    proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    location / { proxy_pass %(scheme)s://provider; }
  }
}
"""


@dataclass
class LaunchSpec:
    command: list[str]
    files: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    probe: str = "/readyz"
    prefix: str = ""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Peer:
    name: str
    port: int
    prefix: str = ""
    process: Process | None = None
    start_seconds: float = 0
    headers: dict[str, str] = field(default_factory=dict)
    """Added to each request."""

    def get_cpu_seconds(self) -> float:
        """Returns the CPU seconds used so far, or 0 for a direct connection."""
        return self.process.get_cpu_seconds() if self.process else 0


def find_program(name: str) -> str | None:
    """Returns the executable for `name`, from the variable of that name in upper case, PATH or /usr/sbin."""
    found = shutil.which(os.environ.get(name.upper(), name)) or shutil.which(name, path="/usr/sbin")
    return found and str(Path(found).absolute())


def is_installed(name: str) -> bool:
    return name not in ("nginx", "callgate_baseline", *GATEWAYS) or bool(find_program(name))


def _build_nginx_spec(port: int, provider: PacedProvider, work: Workload) -> LaunchSpec:
    scheme, address = provider.url.split("://")
    config = NGINX % {"scheme": scheme, "address": address, "listen": f"{HOST}:{port}"}
    return LaunchSpec(
        [str(find_program("nginx")), "-p", ".", "-e", "stderr", "-c", "nginx.conf"], {"nginx.conf": config}
    )


def _build_relay_spec(port: int, provider: PacedProvider, work: Workload) -> LaunchSpec:
    return LaunchSpec([sys.executable, "-P", str(Path(__file__).with_name("relay.py")), str(port), provider.url])


def _build_callgate_spec(port: int, provider: PacedProvider, work: Workload) -> LaunchSpec:
    trust = {"ca_file": CA_FILE} if provider.ca_certificate else {}
    config = {
        "listen": f"{HOST}:{port}",
        "policy": "policy.yaml",
        "upstreams": {"bench": {"url": provider.url, **trust}},
        "audit": {"to": "audit.jsonl"},
    }
    files = {"config.yaml": json.dumps(config | work.config), "policy.yaml": json.dumps(work.policy), **work.files}
    return LaunchSpec([sys.executable, "-m", "callgate", "serve", "--config", "config.yaml"], files, prefix="/bench")


def _build_baseline_spec(port: int, provider: PacedProvider, work: Workload) -> LaunchSpec:
    launch = _build_callgate_spec(port, provider, work)
    launch.command[: launch.command.index("serve")] = [str(find_program("callgate_baseline"))]
    return launch


def _build_litellm_spec(port: int, provider: PacedProvider, work: Workload) -> LaunchSpec:
    models = {
        "chat": ("openai/gpt-4o", "/v1"),
        "responses": ("openai/gpt-4o", "/v1"),
        "anthropic": ("anthropic/claude-sonnet-4-5", ""),
        "demo": ("gemini/gemini-2.5-flash", "/v1beta"),  # The model name in the Gemini request path.
    }
    allowed = {"get_weather": {"city": workload.CITIES}, "Bash": {"command": re.escape(agent_workload.COMMAND)}}
    rules = [
        {"id": tool, "tool_name": tool, "decision": "allow", "allowed_param_patterns": patterns}
        for tool, patterns in allowed.items()
    ]
    guardrail = {"guardrail": "tool_permission", "mode": "post_call", "default_on": True, "default_action": "deny"}
    config = {
        "model_list": [
            {
                "model_name": name,
                "litellm_params": {"model": model, "api_base": provider.url + base, "api_key": workload.KEY},
            }
            for name, (model, base) in models.items()
        ],
        "guardrails": [{"guardrail_name": "tools", "litellm_params": guardrail | {"rules": rules}}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": workload.KEY},
    }
    # LiteLLM downloads these tables at startup by default. The proxy variables keep other traffic on loopback.
    tables = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    environment = {f"LITELLM_LOCAL_{table}": "True" for table in tables} | {"LITELLM_MODE": "PRODUCTION"}
    environment |= {"HTTP_PROXY": provider.url, "HTTPS_PROXY": provider.url, "NO_PROXY": HOST}
    if provider.ca_certificate:
        environment["SSL_CERT_FILE"] = CA_FILE
    command = [str(find_program("litellm")), "--config", "config.yaml", "--host", HOST, "--port", str(port)]
    return LaunchSpec(command, {"config.yaml": json.dumps(config)}, environment, "/health/readiness")


def _build_portkey_spec(port: int, provider: PacedProvider, work: Workload) -> LaunchSpec:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise BenchmarkError(
            "Portkey listens on every interface, so it needs a network namespace with only loopback: use `make bench`."
        )
    return LaunchSpec(
        [str(find_program("portkey")), f"--port={port}", "--headless"],
        environment={"NODE_ENV": "production"} | ({"NODE_EXTRA_CA_CERTS": CA_FILE} if provider.ca_certificate else {}),
        probe="/",
        headers={"x-portkey-provider": "openai", "x-portkey-custom-host": f"{provider.url}/v1"},
    )


_SPEC_BUILDERS: dict[str, Callable[[int, PacedProvider, Workload], LaunchSpec]] = {
    "nginx": _build_nginx_spec,
    "relay": _build_relay_spec,
    "callgate": _build_callgate_spec,
    "callgate_baseline": _build_baseline_spec,
    "portkey": _build_portkey_spec,
    "litellm": _build_litellm_spec,
}


@contextlib.asynccontextmanager
async def run_peer(name: str, provider: PacedProvider, work: Workload = STANDARD_WORKLOAD) -> AsyncIterator[Peer]:
    if name == "direct":
        yield Peer(name, provider.port)
        return
    port = find_free_port()
    launch = _SPEC_BUILDERS[name](port, provider, work)
    with tempfile.TemporaryDirectory() as directory:
        for file, text in {**launch.files, CA_FILE: provider.ca_certificate}.items():
            Path(directory, file).write_text(text)
        started_at = time.perf_counter()
        async with start_process(launch.command, Path(directory), launch.environment) as process:
            await process.wait_until_ready(port, launch.probe)
            yield Peer(name, port, launch.prefix, process, time.perf_counter() - started_at, launch.headers)
