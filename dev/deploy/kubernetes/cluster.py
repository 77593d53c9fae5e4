"""A real control plane on loopback. It has no nodes, so pods are admitted and created, but never started."""

import contextlib
import json
import os
import secrets
import subprocess

import trustme

from dev.deploy.programs import run_process
from tests.support.polling import wait_until

SERVER = "https://127.0.0.1:6443"
ETCD = "http://127.0.0.1:2379"
# A schemaless CRD replaces the Prometheus operator's, so ServiceMonitor fields are not validated.
SERVICE_MONITOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - {name: v1, served: true, storage: true,
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
"""


class CommandError(Exception):
    pass


class Namespace:
    def __init__(self, kubeconfig, name):
        self._kubeconfig = kubeconfig
        self.name = name

    def run_program(self, program, *arguments, stdin=""):
        command = [program, "--namespace", self.name, *arguments]
        environment = os.environ | {"KUBECONFIG": str(self._kubeconfig)}
        result = subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise CommandError(result.stderr)
        return result.stdout

    def get(self, *what):
        return json.loads(self.run_program("kubectl", "get", "--output=json", *what))

    def apply_manifest(self, text):
        self.run_program("kubectl", "apply", "--validate=strict", "--warnings-as-errors", "--filename=-", stdin=text)

    def add_secret(self, name, values):
        self.apply_manifest(
            json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})
        )

    def wait_for_pods(self, count):
        return wait_until(lambda: len(pods := self.get("pods")["items"]) == count and pods, 60)


@contextlib.contextmanager
def start_control_plane(directory):
    """Starts the control plane, and yields a factory of namespaces that enforce a Pod Security Standards level."""
    kubeconfig = _write_credentials(directory)
    commands = [
        f"etcd --listen-client-urls={ETCD} --advertise-client-urls={ETCD} --unsafe-no-fsync",
        f"kube-apiserver --etcd-servers={ETCD} --bind-address=127.0.0.1 --advertise-address=127.0.0.1"
        " --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --token-auth-file=tokens.csv"
        " --tls-cert-file=server.pem --tls-private-key-file=server.pem --authorization-mode=RBAC"
        f" --service-account-issuer={SERVER} --service-account-key-file=server.pem"
        " --service-account-signing-key-file=server.pem",
        f"kube-controller-manager --kubeconfig={kubeconfig} --leader-elect=false --secure-port=0"
        " --controllers=deployment,replicaset,disruption,serviceaccount",
    ]
    default = Namespace(kubeconfig, "default")

    def is_ready():
        with contextlib.suppress(CommandError):
            return default.run_program("kubectl", "get", "--raw=/readyz")

    def create_namespace(level):
        name = f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        default.apply_manifest(
            json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        )
        return Namespace(kubeconfig, name)

    with contextlib.ExitStack() as stack:
        log = stack.enter_context((directory / "log").open("wb"))
        for command in commands:
            stack.enter_context(run_process(command.split(), cwd=directory, stdout=log, stderr=log))
            if command.startswith("kube-apiserver"):
                wait_until(is_ready, 90)
        default.apply_manifest(SERVICE_MONITOR)
        yield create_namespace


def _write_credentials(directory):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    token = secrets.token_hex(16)
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": SERVER, "certificate-authority": "ca.pem"}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
    return directory / "kubeconfig"
