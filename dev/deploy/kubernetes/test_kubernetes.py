"""The chart and the sidecar, applied to a real API server. `run` gives these tests a network with only loopback."""

import json
import shutil
import ssl

import httpx
import pytest
import trustme
import valkey
import yaml

from callgate.config.identity import compute_key_digest
from callgate.demo import mock_responses
from callgate.demo.mock_responses import Turn
from dev.deploy.kubernetes.cluster import CommandError, start_control_plane
from dev.deploy.kubernetes.kubelet import start_pod
from dev.deploy.programs import ROOT, extract_code_blocks, run_process
from tests.support.provider import Provider

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/callgate"
EXAMPLE = DEPLOY / "helm/example-values.yaml"
VARIABLES = {"OPENAI_API_KEY": "sk-1\n", "ADMIN_TOKEN": "0123456789abcdef" * 3, "STORE_URL": "valkey://127.0.0.1:6379"}
PROMETHEUS = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}]

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def new_namespace(tmp_path_factory):
    with start_control_plane(tmp_path_factory.mktemp("cluster")) as make:
        yield make


@pytest.fixture
def namespace(new_namespace):
    namespace = new_namespace("restricted")
    namespace.add_secret("callgate", VARIABLES)
    return namespace


@pytest.fixture
def store():
    server = shutil.which("valkey-server") or "redis-server"
    with run_process([server, "--bind", "127.0.0.1", "--save", ""]):
        yield valkey.Valkey("127.0.0.1")


def install_chart(namespace, *options, **values):
    """Installs the chart, and validates the manifest with kubectl because Helm accepts some unknown fields."""
    namespace.run_program(
        "helm", "upgrade", "--install", "callgate", CHART, *options, "--values=-", stdin=json.dumps(values)
    )
    manifest = namespace.run_program("helm", "get", "manifest", "callgate")
    namespace.run_program("kubectl", "replace", "--dry-run=server", "--validate=strict", "--filename=-", stdin=manifest)


def select_resources(namespace, kind, labels):
    return namespace.get(kind, "--selector", ",".join(f"{name}={value}" for name, value in labels.items()))["items"]


def test_example_values_create_restricted_pods_that_start(namespace, store, tmp_path):
    namespace.run_program("helm", "lint", "--strict", CHART, "--values", EXAMPLE)
    install_chart(namespace, "--values", EXAMPLE)
    pod = namespace.wait_for_pods(3)[0]
    service = namespace.get("service", "callgate")["spec"]
    network = namespace.get("networkpolicy", "callgate")["spec"]
    budget = namespace.get("poddisruptionbudget", "callgate")["spec"]
    for labels in (service["selector"], network["podSelector"]["matchLabels"], budget["selector"]["matchLabels"]):
        assert len(select_resources(namespace, "pods", labels)) == 3
    assert [port["port"] for port in service["ports"]] == [8484]
    assert network["ingress"] == [{"from": [{"podSelector": {}}], "ports": [{"port": 8484, "protocol": "TCP"}]}]

    (container,) = pod["spec"]["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    config = yaml.safe_load(namespace.get("configmap", "callgate")["data"]["config.yaml"])
    stopping = container["lifecycle"]["preStop"]["sleep"]["seconds"] + int(config["limits"]["drain"].removesuffix("s"))
    assert pod["spec"]["terminationGracePeriodSeconds"] > stopping
    with start_pod(namespace, pod, tmp_path):
        assert httpx.post("http://127.0.0.1:8484/openai/chat/completions").status_code == 401


def test_tls_pod_gates_calls_shares_counters_and_serves_metrics(namespace, store, tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    pair = {"tls.crt": certificate.cert_chain_pems[0], "tls.key": certificate.private_key_pem}
    namespace.add_secret("tls", {name: pem.bytes().decode() for name, pem in pair.items()})
    namespace.add_secret("clients", {"ca.crt": authority.cert_pem.bytes().decode()})
    anonymous = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    known = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    authority.issue_cert("app.example").configure_cert(known)
    with Provider() as provider:
        install_chart(
            namespace,
            config={
                "upstreams": {"mock": {"url": provider.url, "api_key": "${OPENAI_API_KEY}"}},
                "identity": {"keys": [{"sha256": compute_key_digest("key-1"), "user": "ann"}]},
                "limits": {"events": 2_000_000},
            },
            policy="\ufeffversion: 1\r\non_deny: error\r\ninclude: [refunds.yaml]\r\n",
            files={"refunds.yaml": "version: 1\nrules: [{id: refunds, allow: refund, limit: 1/day}]"},
            tls={"proxy": {"secret": "tls", "clientCaSecret": "clients"}, "admin": {"secret": "tls"}},
            networkPolicy={"admin": PROMETHEUS},
            serviceMonitor={"enabled": True, "tlsConfig": {"ca": {"secret": {"name": "clients", "key": "ca.crt"}}}},
            env=[{"name": "OTEL_SDK_DISABLED", "value": "true"}],
        )
        provider.set_script(Turn(calls=[("refund", {})]))
        path, body = mock_responses.build_request("chat", streamed=False)

        def request_refund(context):
            headers = {"authorization": "Bearer key-1"}
            return httpx.post(f"https://127.0.0.1:8484/mock{path}", json=body, headers=headers, verify=context)

        first, second, _ = namespace.wait_for_pods(3)
        with start_pod(namespace, first, tmp_path / "first"):
            assert request_refund(anonymous).status_code == 403
            assert request_refund(known).status_code == 200
            assert [seen.headers["authorization"] for seen in provider.requests] == ["Bearer sk-1"]
        assert store.keys()
        with start_pod(namespace, second, tmp_path / "second"):
            assert "tool_call_denied" in request_refund(known).text
            monitor = namespace.get("servicemonitor", "callgate")["spec"]
            (endpoint,) = monitor["endpoints"]
            (service,) = select_resources(namespace, "services", monitor["selector"]["matchLabels"])
            (port,) = [port["port"] for port in service["spec"]["ports"] if port["name"] == endpoint["port"]]
            scraped = httpx.get(f"{endpoint['scheme']}://127.0.0.1:{port}{endpoint['path']}", verify=anonymous)
            assert 'verdict="deny"' in scraped.text
    rule = namespace.get("networkpolicy", "callgate")["spec"]["ingress"][1]
    assert rule == {"from": PROMETHEUS, "ports": [{"port": port, "protocol": "TCP"}]}


def test_only_non_reloadable_change_modifies_pod_template(namespace):
    def render_pod_template(key, idle, **values):
        config = {"identity": {"keys": [{"sha256": compute_key_digest(key), "user": "ann"}]}, "limits": {"idle": idle}}
        install_chart(namespace, config=config, **values)
        return namespace.get("deployment", "callgate")["spec"]["template"]

    first = render_pod_template("key-1", "1m")
    assert render_pod_template("key-2", "1m", policy="version: 1\nrules: [allow: read]") == first
    assert render_pod_template("key-2", "2m") != first


def test_documented_values_install(namespace):
    network, tls = map(yaml.safe_load, extract_code_blocks("deployment.md", "yaml"))
    install_chart(namespace, "--values", EXAMPLE, **network, **tls)
    rules = namespace.get("networkpolicy", "callgate")["spec"]["ingress"]
    assert [rule["from"] for rule in rules] == [network["networkPolicy"]["apps"], PROMETHEUS]
    assert "scheme" not in namespace.get("servicemonitor", "callgate")["spec"]["endpoints"][0]


def test_empty_peer_list_denies_ingress_and_egress_allows_dns(namespace):
    install_chart(namespace, networkPolicy={"apps": [], "egress": [{"ports": [{"port": 443}]}]})
    network = namespace.get("networkpolicy", "callgate")["spec"]
    assert network["policyTypes"] == ["Ingress", "Egress"]
    assert "ingress" not in network
    assert [port["port"] for rule in network["egress"] for port in rule["ports"]] == [53, 53, 443]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"store": "Memory"}, "count limits alone"),
        ({"config": {"listen": ":1", "admin": {"token": "x"}}}, "sets admin.token, listen itself"),
        ({"files": {"policy.yaml": ""}}, "Use `config` and `policy`"),
        ({"tls": {"proxy": {"clientCaSecret": "clients"}}}, "needs tls.proxy.secret"),
        ({"tls": {"proxy": {"secretName": "tls"}}}, "secretName"),
        ({"serviceMonitor": {"enabled": True}}, "shut Prometheus out"),
    ],
)
def test_invalid_values_are_rejected(namespace, values, message):
    with pytest.raises(CommandError, match=message):
        install_chart(namespace, **values)


def test_sidecar_is_admitted_and_starts(new_namespace, tmp_path):
    manifest = (DEPLOY / "kubernetes/sidecar.yaml").read_text()
    with pytest.raises(CommandError, match=r'"app" must set securityContext\.runAsNonRoot=true'):
        new_namespace("restricted").apply_manifest(manifest)  # The sample app container does not set runAsNonRoot.
    namespace = new_namespace("baseline")
    namespace.add_secret("callgate-provider", {"openai-api-key": "sk-1\n"})
    namespace.apply_manifest(manifest)
    (pod,) = namespace.wait_for_pods(1)
    assert pod["spec"]["initContainers"][0]["restartPolicy"] == "Always"
    with start_pod(namespace, pod, tmp_path):
        assert httpx.post("http://127.0.0.1:8484/v1/batches").status_code == 403
