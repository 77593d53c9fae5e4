import asyncio
import gzip
import json
import subprocess

import pytest

from callgate.audit_tools import reader
from callgate.calls import Identity
from tests.support.audit_logs import (
    COMMAND,
    build_tool_use,
    open_audit_log,
    read_records,
    record_request,
    run_audit_command,
    run_audit_command_json,
    write_log,
)


@pytest.fixture
def sample_log(log_path):
    async def record_requests(log):
        await record_request(
            log,
            build_tool_use("read"),
            build_tool_use("read_all"),
            request="a",
            identity=Identity("ann", agent="support"),
            headers={"session-id": "s"},
        )
        await record_request(
            log, build_tool_use("wipe", verdict="deny", rules=("no-wipe",)), request="b", identity=Identity("bob")
        )
        await record_request(log, build_tool_use("read", verdict="ask", released=True, approver="cy"), request="c")

    with open_audit_log(log_path) as log:
        asyncio.run(record_requests(log))
    return log_path


@pytest.mark.parametrize(
    ("options", "tools"),
    [
        ("--user ann", "read read_all"),
        ("--user ann --user b* --tool *e", "wipe"),
        ("--tool read", "read read"),
        ("--verdict DENY --verdict ask", "wipe read"),
        ("--session s", "read read_all"),
        ("--request b", "wipe"),
        ("--agent sup*", "read read_all"),
        ("--agent -", "wipe read"),
        ("--rule no-wipe", "wipe"),
        ("--rule * --last 2", "wipe read"),
        ("--outcome DENIED --outcome watched", "wipe read"),
        ("--tool * --last 0", ""),
        ("--tool * --last 1", "read"),
        ("--since 1h --tool wipe", "wipe"),
        ("--until 1h", ""),
        ("--since 2000-01-01 --until 2000-01-02T00:00Z", ""),
    ],
)
def test_tail_filters_select_matching_records(sample_log, options, tools):
    records = map(json.loads, run_audit_command("tail", sample_log, "--json", *options.split()).stdout.splitlines())
    assert [record["tool_name"] for record in records if record["type"] == "tool_use"] == tools.split()


def test_unknown_outcome_is_usage_error(sample_log):
    result = run_audit_command("tail", sample_log, "--outcome", "deny")
    assert (result.exit_code, "denied" in result.stderr) == (2, True)


def test_last_reads_compressed_archive_only_if_newer_files_have_too_few_matches(log_path):
    names = [f"t{n}" for n in range(12)]
    write_log(log_path, [build_tool_use(name) for name in names], rotate="2KiB")
    oldest = log_path.with_suffix(".jsonl.000001")
    oldest.write_bytes(gzip.compress(oldest.read_bytes()))
    for count in (1, 12):
        output = run_audit_command("tail", *log_path.parent.glob("*.jsonl*"), "--json", "--tool", "*", "-n", count)
        assert [json.loads(line)["tool_name"] for line in output.stdout.splitlines()] == names[-count:]


def test_last_does_not_read_earlier_lines(sample_log):
    sample_log.write_bytes(sample_log.read_bytes().replace(b'"tool_name":"read_all"', b'"tool_name":[1]'))
    assert run_audit_command("tail", sample_log, "--last", 2).stderr == ""
    assert f"{sample_log}:3: not a valid record" in run_audit_command("tail", sample_log, "--last", 99).stderr


def test_replay_and_learn_select_agent(sample_log, tmp_path):
    assert run_audit_command_json("learn", sample_log, "--agent", "support")["calls"] == {"read": 1, "read_all": 1}
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nrules: [{allow: 'read*'}]")
    assert run_audit_command("replay", sample_log, "--policy", policy).exit_code == 1
    assert run_audit_command("replay", sample_log, "--policy", policy, "--agent", "support").exit_code == 0
    misspelled = run_audit_command("replay", sample_log, "--policy", policy, "--agent", "suport")
    assert (misspelled.exit_code, "no call of suport" in misspelled.stderr) == (2, True)


def test_summary_counts_decisions_by_tool_and_rule(sample_log):
    summary = run_audit_command_json("tail", sample_log, "--summary")
    assert summary["tools"]["read"] == {"calls": 2, "allow": 1, "ask": 1, "released": 2}
    assert summary["rules"]["no-wipe"] == {"calls": 1, "deny": 1, "released": 0}
    assert ["1", "0", "0", "1", "0", "0", "wipe"] in [
        row.split() for row in run_audit_command("tail", sample_log, "--summary").stdout.split("\n")
    ]


@pytest.mark.parametrize("options", [[], ["--summary"], ["--json"]])
def test_control_characters_from_model_are_escaped(log_path, options):
    nasty = "[red]\x1b]0;x\x07\r\n\u202e\x9b"
    write_log(
        log_path,
        [build_tool_use(nasty, {nasty: nasty}, rules=(nasty,), id=nasty)],
        content="arguments",
        identity=Identity(nasty),
    )
    shown = run_audit_command("tail", log_path, *options).stdout
    assert "[red]" in shown
    assert shown.replace("\n", "").isprintable()


def test_invalid_record_is_skipped_with_warning(sample_log):
    sample_log.write_bytes(sample_log.read_bytes().replace(b'"tool_name":"wipe"', b'"tool_name":[1]'))
    result = run_audit_command("tail", sample_log, "--tool", "*")
    assert (len(result.stdout.splitlines()), f"{sample_log}:5: not a valid record" in result.stderr) == (3, True)


def test_unfinished_requests_do_not_exceed_lookahead_window(log_path, monkeypatch):
    monkeypatch.setattr(reader, "WINDOW_LINES", 5)
    with open_audit_log(log_path) as log:
        for number in range(30):
            asyncio.run(log.begin_request(str(number), {}).record_tool_uses([build_tool_use()]))
    source = reader.read_logs([log_path])
    lines = reader.reconcile_releases(source)
    assert [next(lines).number for _ in range(10)] == list(range(1, 11))
    assert next(source).number <= 17


def test_follow_reads_across_rotations_and_restarts(log_path):
    write_log(log_path, [build_tool_use("first")])
    words = [*COMMAND, "tail", "--follow", "--json", "--tool", "*", log_path]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["tool_name"] == "first"
            names = [f"t{n}" for n in range(20)]
            write_log(log_path, [build_tool_use(name) for name in names], rotate="2KiB")
            assert [json.loads(follower.stdout.readline())["tool_name"] for _ in names] == names
        finally:
            follower.kill()


def test_time_options_accept_record_timestamp(log_path):
    first = read_records(write_log(log_path))[0]["timestamp"]
    assert "start" in run_audit_command("tail", log_path, "--since", first).stdout
    assert run_audit_command("tail", log_path, "--until", first).stdout == ""


def write_replica_logs(directory, replica_count, call_count):
    """Writes logs that alternately have the calls `0`, `1` and so on, and returns their paths."""
    [template] = read_records(write_log(directory / "template.jsonl", [build_tool_use()]), "tool_use")
    paths = [directory / f"{index}.jsonl" for index in range(replica_count)]
    for number in range(call_count):
        fields = {"tree": str(number % replica_count), "seq": number, "timestamp": number, "tool_name": str(number)}
        with paths[number % replica_count].open("a") as file:
            print(json.dumps(template | fields, separators=(",", ":")), file=file)
    return paths


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(("options", "expected"), [([], "01234"), (["--tool", "*"], "01234"), (["--last", 2], "34")])
def test_logs_of_replicas_are_merged_in_time_order(tmp_path, is_compressed, options, expected):
    paths = write_replica_logs(tmp_path, 2, 5)
    if is_compressed:
        paths[0].write_bytes(gzip.compress(paths[0].read_bytes()))
    lines = run_audit_command("tail", *paths, *options, "--json").stdout.splitlines()
    assert "".join(json.loads(line)["tool_name"] for line in lines) == expected


def test_more_logs_than_soft_descriptor_limit_are_read(tmp_path):
    command = [*COMMAND, "tail", "--tool", "*", *write_replica_logs(tmp_path, 120, 120)]
    result = subprocess.run(["sh", "-c", 'ulimit -Sn 100 && exec "$@"', "sh", *command], capture_output=True)
    assert (result.stderr, len(result.stdout.splitlines())) == (b"", 120)
