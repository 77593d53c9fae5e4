"""The config and commands of docs/siem.md, with a real rsyslog at each end."""

import json
import random
import subprocess

import pytest
import trustme
import yaml

from callgate.demo.mock_responses import Turn
from dev.deploy.programs import extract_code_blocks, run_process
from tests.support.polling import wait_until
from tests.support.provider import Provider
from tests.support.proxy import CALLGATE, Proxy

RECEIVER = r"""
global(maxMessageSize="16m")
module(load="imrelp")
template(name="raw" type="string" string="%rawmsg%\n")
input(type="imrelp" address="127.0.0.1" port="2514" maxDataSize="16m" tls="on" tls.authMode="name"
      tls.permittedPeer="127.0.0.1" tls.caCert="/etc/rsyslog.d/ca.pem"
      tls.myCert="/etc/rsyslog.d/client.pem" tls.myPrivKey="/etc/rsyslog.d/client.pem")
action(type="omfile" file="/var/spool/rsyslog/received.log" template="raw")
"""


def relocate_paths(directory, text):
    for path in ("/etc/callgate", "/etc/rsyslog.d", "/var/log/callgate", "/var/spool/rsyslog"):
        text = text.replace(path, str(directory))
    return text.replace("siem.example", "127.0.0.1")


def start_rsyslog(directory, name, config):
    (directory / f"{name}.conf").write_text(relocate_paths(directory, config))
    return run_process(["rsyslogd", "-n", "-f", directory / f"{name}.conf", "-i", directory / f"{name}.pid"])


def read_lines(files):
    return [line for file in files for line in file.read_text().splitlines()]


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("siem")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    certificate = authority.issue_cert("localhost", common_name="127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(directory / "client.pem")
    subprocess.run([*CALLGATE, "audit", "keygen", directory / "audit.key"], check=True)
    return directory


@pytest.fixture(scope="module")
def shipped_lines(work_directory):
    """The lines received although the receiver starts late and the shipper is stopped during log rotation."""
    (shipper,) = extract_code_blocks("siem.md", "text")
    (config,) = extract_code_blocks("siem.md", "yaml")
    audit = yaml.safe_load(relocate_paths(work_directory, config))["audit"] | {"content": "all", "rotate": "1MiB"}
    policy = "version: 1\nrules: [allow: write]"

    def has_arrived():
        received = {line[line.find("{") :] for line in read_lines(work_directory.glob("received.log"))}
        return received >= set(read_lines(work_directory.glob("audit.jsonl*")))

    def make_calls():
        for _ in range(5):
            assert proxy.send_request(streamed=False).is_success

    with Provider() as provider, Proxy(work_directory / "proxy", provider, policy, audit=audit) as proxy:
        provider.set_script(Turn(calls=[("write", {"text": 'é\t"\\ ' * 40_000})]))
        with start_rsyslog(work_directory, "shipper", shipper) as first_shipper:
            make_calls()
            with start_rsyslog(work_directory, "receiver", RECEIVER):
                make_calls()
                wait_until(has_arrived, 60)
            first_shipper.terminate()
            first_shipper.wait()
        make_calls()
    with start_rsyslog(work_directory, "receiver", RECEIVER), start_rsyslog(work_directory, "shipper", shipper):
        wait_until(has_arrived, 60)
    assert len(list(work_directory.glob("audit.jsonl.*"))) > 3
    return read_lines([work_directory / "received.log"])


def verify_export(directory, lines):
    (directory / "export.log").write_text("".join(f"{line}\n" for line in lines))
    (commands,) = extract_code_blocks("siem.md", "sh")
    return subprocess.run(["sh", "-ec", commands], cwd=directory).returncode


def test_shuffled_export_with_duplicates_passes_verification(work_directory, shipped_lines):
    export = [*shipped_lines, *shipped_lines[::3], "a line of some other program"]
    random.Random(1).shuffle(export)
    assert verify_export(work_directory, export) == 0
    assert sorted(read_lines([work_directory / "restored.jsonl"])) == sorted(
        read_lines(work_directory.glob("audit.jsonl*"))
    )


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda line: [], id="lost"),
        pytest.param(lambda line: [line[:8192]], id="cut"),
        pytest.param(lambda line: [line, line.replace('"allow"', '"deny"')], id="changed beside the original"),
        pytest.param(lambda line: [json.dumps(json.loads(line[line.find("{") :]))], id="written again as JSON"),
    ],
)
def test_corrupted_export_fails_verification(work_directory, shipped_lines, damage):
    victim = next(line for line in shipped_lines if '"type":"tool_use"' in line)
    assert verify_export(work_directory, [line for line in shipped_lines if line != victim] + damage(victim)) == 1
