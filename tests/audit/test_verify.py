import gzip
import json
import subprocess

import pytest

from callgate.audit.integrity.chain import HashChain
from callgate.audit.integrity.merkle import hash_leaf
from callgate.audit_tools.reader import parse_lines
from callgate.audit_tools.sources import RawLine
from callgate.audit_tools.verify import IntegrityError, TrustAnchors, Verifier
from tests.support.audit_logs import (
    COMMAND,
    build_tool_use,
    read_records,
    run_audit_command,
    run_audit_command_json,
    write_log,
)


@pytest.fixture
def log_lines(log_path):
    return write_log(log_path).read_bytes().splitlines(True)


def run_verify(path, lines, *options):
    path.write_bytes(b"".join(lines))
    result = run_audit_command("verify", path, "--json", *options)
    return result.exit_code, json.loads(result.stdout).get("line")


def rehash_lines(lines, old=b"call_1", new=b"call_9"):
    """Yields `lines` edited and rehashed, as an attacker without the signing key could produce them."""
    chain = HashChain(json.loads(lines[0])["tree"])
    for line in lines:
        record = json.loads(line.replace(old, new))
        signature = record.get("signature")
        body = {
            name: value for name, value in record.items() if name not in ("seq", "tree", "prev", "signature", "crc")
        }
        if "peaks" in body:
            body["peaks"] = [peak.hex() for peak in chain.tree.peaks]
        sign = signature and (lambda _, signature=signature: bytes.fromhex(signature))
        yield chain.append_record(json.dumps(body, separators=(",", ":"))[:-1].encode(), sign)


def test_verify_json_field_names_are_stable(log_path, log_lines):
    report = run_audit_command_json("verify", log_path)
    assert list(report) == ["intact", "records", "foreign", "torn", "lost", "unchecked", "trees"]
    assert list(report["trees"][0]) == ["tree", "size", "root"]


def test_intact_log_verifies_and_lists_unchecked_properties(log_path, log_lines):
    result = run_audit_command("verify", log_path)
    assert result.exit_code == 0
    assert f"Intact: {len(log_lines)} records" in result.stdout
    assert "pass --public-key or --checkpoint" in result.stdout
    assert "whole log is missing" in result.stdout


@pytest.mark.parametrize(
    ("tamper", "bad"),
    [
        pytest.param(lambda x: [*x[:3], x[3].replace(b"allow", b"deny"), *x[4:]], 4, id="edited"),
        pytest.param(lambda x: [*x[:-1], x[-1].replace(b"stop", b"stap")], 8, id="last edited"),
        pytest.param(lambda x: [*x[:3], json.dumps(json.loads(x[3])).encode() + b"\n", *x[4:]], 4, id="reformatted"),
        pytest.param(lambda x: [*list(rehash_lines(x))[:4], *x[4:]], 4, id="edited with a new checksum"),
        pytest.param(lambda x: [*x[:3], *x[4:]], 4, id="removed"),
        pytest.param(lambda x: x[1:], 1, id="first removed"),
        pytest.param(lambda x: [*x[:3], b"gone\n", *x[4:]], 5, id="replaced with other text"),
        pytest.param(lambda x: [*x[:4], x[3], *x[4:]], 5, id="repeated"),
        pytest.param(lambda x: x + x, 9, id="all repeated"),
        pytest.param(lambda x: [*x[:2], x[3], x[2], *x[4:]], 3, id="swapped"),
        pytest.param(lambda x: [x[0], *x[2:], x[1]], 2, id="moved to the end"),
        pytest.param(lambda x: [*x[:3], x[3][:50] + b"\n", *x[4:]], 4, id="cut to look torn"),
        pytest.param(lambda x: [*x[:3], x[3].rstrip(), *x[4:]], 4, id="joined"),
        pytest.param(lambda x: [*x, b'{ "type": "tool_use", "tool_name": "x", "verdict": "allow" }\n'], 9, id="forged"),
        pytest.param(lambda x: [], None, id="emptied"),
    ],
)
def test_tampering_is_reported_at_first_invalid_line(log_path, log_lines, tamper, bad):
    assert run_verify(log_path, tamper(log_lines)) == (1, bad)


@pytest.mark.parametrize("number", [2, 8])
def test_single_byte_change_is_attributed_to_its_line(log_lines, number):
    line = log_lines[number - 1]
    for at in range(len(line) - 1):
        changed = [*log_lines[: number - 1], line[:at] + bytes([line[at] ^ 1]) + line[at + 1 :], *log_lines[number:]]
        with pytest.raises(IntegrityError, match=f"^log:{number}: "):
            Verifier(TrustAnchors()).verify_lines(
                parse_lines(RawLine("log", n, text) for n, text in enumerate(changed, 1))
            )


def test_public_key_detects_rewritten_or_truncated_log(log_path, key_paths):
    lines, key = (
        write_log(log_path, signing_key=key_paths[0]).read_bytes().splitlines(True),
        ("--public-key", key_paths[1]),
    )
    assert run_verify(log_path, lines, *key) == (0, None)
    unsigned = [line for line in lines if b"signature" not in line]
    for forged in (list(rehash_lines(lines)), list(rehash_lines(unsigned)), lines[:-3]):
        assert run_verify(log_path, forged) == (0, None)
        assert run_verify(log_path, forged, *key)[0] == 1
    assert run_verify(log_path, rehash_lines(unsigned), *key, "--open")[0] == 1
    assert run_verify(log_path, lines[:-3], *key, "--open") == (0, None)


def test_signature_is_rejected_unless_its_public_key_is_given(log_path, key_paths, tmp_path):
    write_log(log_path, signing_key=key_paths[0])
    other = run_audit_command_json("keygen", tmp_path / "other.key")["public_key"]
    assert run_audit_command("verify", log_path, "--public-key", other).exit_code == 1
    assert run_audit_command("verify", log_path, "--public-key", other, "--public-key", key_paths[1]).exit_code == 0
    assert run_audit_command("keygen", key_paths[0]).exit_code == 2


def test_signed_log_without_first_file_requires_pruned_option(log_path, key_paths):
    write_log(log_path, [build_tool_use()] * 6, signing_key=key_paths[0], rotate="2KiB")
    assert run_audit_command("verify", log_path, "--public-key", key_paths[1]).exit_code == 1
    assert run_audit_command("verify", log_path, "--public-key", key_paths[1], "--pruned").exit_code == 0


def test_unsigned_lines_of_killed_process_are_reported(log_path, key_paths):
    log_path.write_bytes(b"".join(write_log(log_path, signing_key=key_paths[0]).read_bytes().splitlines(True)[:-1]))
    result = run_audit_command("verify", write_log(log_path, signing_key=key_paths[0]), "--public-key", key_paths[1])
    assert (result.exit_code, "killed run left unsigned" in result.stdout) == (0, True)


def test_saved_checkpoint_detects_rewritten_truncated_or_replaced_log(log_path, log_lines, tmp_path):
    saved = ("--checkpoint", tmp_path / "saved")
    assert run_audit_command("verify", log_path, "--save", saved[1]).exit_code == 0
    assert run_audit_command("verify", write_log(log_path), *saved).exit_code == 0
    assert run_verify(log_path, rehash_lines(log_lines), *saved) == (1, 8)
    assert run_verify(log_path, log_lines[:-1], *saved) == (1, 7)
    assert run_verify(log_path, [write_log(tmp_path / "another").read_bytes()], *saved)[0] == 1


@pytest.mark.parametrize(
    "deliver",
    [
        pytest.param(lambda line: line.replace(b"\n", b"\r\n"), id="docker -t"),
        pytest.param(lambda line: b"2026-01-31T09:00:00.123456789Z " + line, id="--timestamps"),
        pytest.param(lambda line: b"[pod/app-7d9f/callgate] " + line, id="kubectl --prefix"),
        pytest.param(lambda line: b"\x1b[36mcallgate-1  | \x1b[0m" + line, id="compose"),
        pytest.param(lambda line: b'\xef\xbb\xbf%b\nlistening {on} x\n{"event":"hi","type":"x"}\n' % line, id="noise"),
    ],
)
def test_interleaved_container_logs_verify(log_lines, tmp_path, deliver):
    other = write_log(tmp_path / "other").read_bytes().splitlines(True)
    mixed = b"".join(deliver(line) for pair in zip(log_lines, other, strict=True) for line in pair)
    (tmp_path / "mixed").write_bytes(mixed)
    assert "Intact: 16 records in 2 logs." in run_audit_command("verify", tmp_path / "mixed").stdout


def build_docker_entry(stream, text):
    return json.dumps(
        {"log": text.decode(), "stream": stream, "time": "2026-01-31T09:00:00Z"}, separators=",:"
    ).encode()


def build_cri_entry(stream, text):
    return b"2026-01-31T09:00:00Z %b %b %b" % (stream.encode(), b"F" if b"\n" in text else b"P", text.rstrip(b"\n"))


@pytest.mark.parametrize("entry", [build_docker_entry, build_cri_entry])
@pytest.mark.parametrize("width", [100, 16384])
def test_container_runtime_log_file_is_decoded_and_verified(log_path, log_lines, entry, width):
    def frame_lines(lines):
        pieces = [line[at : at + width] for line in lines for at in range(0, len(line), width)]
        return [b"%b\n%b\n" % (entry("stdout", piece), entry("stderr", b"noise\n")) for piece in pieces]

    assert run_verify(log_path, frame_lines(log_lines)) == (0, None)
    assert run_audit_command_json("verify", log_path)["records"] == len(log_lines)
    assert run_verify(log_path, frame_lines([*log_lines[:3], *log_lines[4:]])) == (
        1,
        2 * len(frame_lines(log_lines[:3])) + 1,
    )
    assert run_verify(log_path, frame_lines([*log_lines[:3], log_lines[3][:70]])) == (0, None)
    assert len(run_audit_command_json("verify", log_path)["torn"]) == 1


def test_gzip_is_read_from_standard_input(log_lines):
    done = subprocess.run(
        [*COMMAND, "verify"], input=gzip.compress(b"".join(log_lines)), capture_output=True, check=True
    )
    assert b"Intact: 8 records" in done.stdout


def test_record_directly_after_torn_line_is_parsed(log_path, log_lines, tmp_path):
    log_path.write_bytes(b"".join(log_lines[:3]) + log_lines[3][:70] + write_log(tmp_path / "next").read_bytes())
    report = run_audit_command_json("verify", log_path)
    assert (report["records"], report["torn"]) == (11, [f"{log_path}:4"])


def test_unreadable_file_exits_with_usage_error(log_path, log_lines):
    log_path.write_bytes(gzip.compress(b"".join(log_lines))[:-30])
    for file, cause in (
        (log_path, "cut off"),
        (log_path.parent, "Is a directory"),
        (log_path.with_name("x"), "No such file"),
    ):
        result = run_audit_command("verify", file)
        assert (result.exit_code, cause in result.stderr) == (2, True)


def test_utf_16_log_is_rejected_with_encoding_error(log_path, log_lines):
    log_path.write_text(log_path.read_text(), "utf-16")
    result = run_audit_command("verify", log_path)
    assert (result.exit_code, "UTF-16" in result.stderr) == (2, True)


def test_newer_audit_format_is_rejected(log_path, log_lines):
    log_path.write_bytes(b"".join(rehash_lines(log_lines, b'"format":1', b'"format":2')))
    assert all("upgrade" in run_audit_command(command, log_path).stderr for command in ("verify", "tail"))


@pytest.fixture
def inclusion_proof(log_path, key_paths, tmp_path):
    write_log(
        log_path,
        signing_key=key_paths[0],
        content="arguments",
        uses=[build_tool_use(f"t{n}", id=f"call_{n}") for n in range(5)],
    )
    return run_audit_command_json("prove", log_path, "--tool-id", "call_2")


def run_check_proof(proof, tmp_path, *options):
    (tmp_path / "proof.json").write_text(json.dumps(proof))
    return run_audit_command("check-proof", tmp_path / "proof.json", *options)


def test_proof_verifies_without_log_and_omits_other_calls(inclusion_proof, log_path, key_paths, tmp_path):
    assert json.loads(inclusion_proof["record"]) == read_records(log_path, "tool_use")[2]
    log_path.unlink()
    assert run_check_proof(inclusion_proof, tmp_path, "--public-key", key_paths[1]).exit_code == 0
    assert "Not checked" in run_check_proof(inclusion_proof, tmp_path).stdout
    assert json.dumps(inclusion_proof).count("tool_name") == 1


def test_modified_or_forged_proof_fails_verification(inclusion_proof, key_paths, tmp_path):
    record = inclusion_proof["record"].replace("allow", "deny")
    alone = {"record": record, "index": 0, "size": 1, "path": [], "root": hash_leaf(record.encode()).hex()}
    for change in (
        {"record": record},
        {"index": 0},
        {"path": inclusion_proof["path"][::-1]},
        alone,
        alone | {"checkpoint": None},
    ):
        assert run_check_proof(inclusion_proof | change, tmp_path, "--public-key", key_paths[1]).exit_code == 1
    assert run_check_proof({"record": 1}, tmp_path).exit_code == 2


def test_proof_verifies_against_saved_checkpoint(log_path, log_lines, tmp_path):
    saved = ("--checkpoint", tmp_path / "saved")
    saved[1].write_bytes(log_lines[-1])
    write_log(log_path, [build_tool_use(id="later")])
    assert (
        run_check_proof(
            run_audit_command_json("prove", log_path, "--tool-id", "call_1", *saved), tmp_path, *saved
        ).exit_code
        == 0
    )
    assert (
        run_check_proof(run_audit_command_json("prove", log_path, "--tool-id", "call_1"), tmp_path, *saved).exit_code
        == 1
    )
    assert "does not cover" in run_audit_command("prove", log_path, "--tool-id", "later", *saved).stderr


def test_prove_requires_exactly_one_matching_decision(log_path):
    write_log(log_path, [build_tool_use(id="same"), build_tool_use(id="same")])
    assert "both match" in run_audit_command("prove", log_path, "--tool-id", "same").stderr
    assert "no decision" in run_audit_command("prove", log_path, "--tool-id", "other").stderr
    assert run_audit_command("prove", log_path, "--request", "req1").exit_code == 0
