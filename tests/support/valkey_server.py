"""Valkey or Redis server processes that a test can stop, suspend and restart."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest
import valkey

from tests.support.polling import wait_until

PASSWORD = "store-password-under-test"
SLOT_COUNT = 16384


def skip_missing_dependency(dependency):
    """Skips the test for a missing `dependency`, or fails it in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {dependency}")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class StoreServer:
    def __init__(self, directory, *options):
        program = shutil.which("valkey-server") or shutil.which("redis-server")
        if not program:
            skip_missing_dependency("valkey-server or redis-server on PATH")
        self.port = port = find_free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
        self.client = valkey.Valkey.from_url(self.url)
        self._command = [program, "--bind", "127.0.0.1", "--port", str(port), "--requirepass", PASSWORD]
        self._command += ["--save", "", "--dir", str(directory), *map(str, options)]

    def start_process(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        while self._process.poll() is None:
            with contextlib.suppress(valkey.ConnectionError):
                return self.client.ping()
            time.sleep(0.01)
        raise RuntimeError("the store did not start")

    def stop_process(self):
        self._process.kill()
        self._process.wait()
        self.client.close()

    @contextlib.contextmanager
    def suspend_process(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def run_server(directory, *options):
    directory.mkdir(exist_ok=True)
    server = StoreServer(directory, *options)
    server.start_process()
    try:
        yield server
    finally:
        server.stop_process()


@contextlib.contextmanager
def run_cluster(directory, *, has_replica=False):
    """Yields three primaries and, with `has_replica`, a replica of the first."""
    options = ["--cluster-enabled", "yes", "--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0]
    with contextlib.ExitStack() as stack:
        nodes = []
        for index in range(3 + has_replica):
            bus_port = find_free_port()
            node = stack.enter_context(run_server(directory / str(index), *options, "--cluster-port", bus_port))
            node.id = node.client.execute_command("CLUSTER", "MYID").decode()
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < 3:
                slot_range = (index * SLOT_COUNT // 3, (index + 1) * SLOT_COUNT // 3 - 1)
                node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slot_range)
            for peer in nodes:
                peer.client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus_port)
            nodes.append(node)

        def is_ready(node):
            info = node.client.execute_command("CLUSTER", "INFO")
            return b"cluster_state:ok" in info and b"cluster_known_nodes:%d" % len(nodes) in info

        wait_until(lambda: all(map(is_ready, nodes)))
        if has_replica:
            nodes[3].client.execute_command("CLUSTER", "REPLICATE", nodes[0].id)
            wait_until(lambda: nodes[3].client.info("replication").get("master_link_status") == "up")
        yield nodes


@pytest.fixture
def server(tmp_path):
    with run_server(tmp_path) as server:
        yield server
