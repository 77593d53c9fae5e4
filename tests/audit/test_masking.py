import copy
import json
import re

import pytest

from callgate.audit.writing.masking import MAX_SECRETS, MAX_VALUES, Masker

TAIL = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def mask_arguments(arguments, *paths):
    before = copy.deepcopy(arguments)
    record = Masker(paths)(None, "msg", {"input": arguments, "argument_names": list(arguments)})
    assert arguments == before, "the call that the client gets must not change"
    return record


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        *(
            ("use {} here", prefix + TAIL)
            for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "cgk_", "xoxb-", "AIza")
        ),
        ("{}", "AKIA" + "ABCDEFGH23456789"),
        ("{}", f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}"),
        ("a\n{}\nb", "-----BEGIN RSA PRIVATE KEY-----\nMIIE\nabc\n-----END RSA PRIVATE KEY-----"),
        ("psql postgres://app:{}@db.example/app", "p@ss"),
        ("curl -H 'Authorization: Basic {}' x", "dXNlcjpwdw=="),
        ("curl -H 'X-Api-Key: {}' x", "abcd1234"),
        ("curl -u ann:{} x", "hunter2"),
        ("login --password {} --now", "hunter2"),
        ("export AWS_SECRET_ACCESS_KEY={}\nls", "wJalr/K7MDENG+x"),
        *((name + "={} make", "abcd1234") for name in ("DB_PASS", "MYSQL_PWD", "MAILER_KEY", "SECRET_KEY_BASE")),
        ("sqlcmd 'Server=db;Pwd={}'", "hunter2"),
        ("DB_PASSWORD='{}' make", "two words"),
        ('{{"client_secret": "{}"}}', "two words"),
        ("https://a.example/x?key={}&page=2", "abcd1234"),
        *((command + " app", "hunter2") for command in ("mysql -u root -p{}", "mysqldump -h db \\\n -p'{}'")),
        *(
            (command, "s3")
            for command in ("sshpass -p {} ssh -p 22 a", "sshpass -v -p{} scp a b", "redis-cli -a {} ping")
        ),
        ("docker login -u ann -p {} registry.example", "hunter2"),
        ("mysql --password={0} -p{0}", "hunter2"),
        ('[{{"name": "DB_PASSWORD", "value": "{}"}}, {{"name": "HOST", "value": "db"}}]', "two words"),
        ("{{'value': '{}', 'name': 'api_key'}}", "abc"),
        ("- name: STRIPE_KEY\n  value: {}\n- name: HOST\n  value: db", "two words"),
        ("naïve ☃ token={} é", "abcd1234"),
    ],
)
def test_credential_is_masked_and_surrounding_text_is_preserved(template, secret):
    record = mask_arguments({"a": [{"b": template.format(secret)}]})
    assert (record["input"], record["masked"]) == ({"a": [{"b": template.format("[masked]")}]}, ["a.0.b"])


@pytest.mark.parametrize(
    "name",
    ["password", "apiKey", "X-API-KEY", "access_token", "Authorization", "credentials", "db_pass", "passwordConfirm"],
)
@pytest.mark.parametrize("value", ["x", 1234, {"inner": "x"}])
def test_value_under_credential_key_is_fully_masked(name, value):
    assert mask_arguments({name: value})["input"] == {name: "[masked]"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"bypass": "cache", "sort_key": "name", "command": "PWD=/srv/app make sort_key=name"},
        {"max_tokens": 100, "use_token": True, "password": None, "key": "name"},
        {"command": "git show 3f786850e387550fdab836ed7e6dc881de23001b; docker run -u 1000:1000 task-runner-for-all"},
        {"command": "mysql -P3306 -p app; mkdir -p out && docker run -p 80:80 x; sshpass -e ssh -p 22 a"},
        {"env": [{"name": "HOST", "value": "db"}], "argv": ["ssh", "-p", "22"]},
        {"url": "https://a.example:8443/a?page=2", "text": "A basic understanding of the password policy."},
    ],
)
def test_non_credential_values_are_unchanged(arguments):
    assert mask_arguments(arguments) == {"input": arguments, "argument_names": list(arguments)}


def test_credential_in_object_key_is_masked():
    assert TAIL not in json.dumps(mask_arguments({"sk-" + TAIL: 1}))


@pytest.mark.parametrize(
    ("pattern", "masked"),
    [
        ("ssn", ["ssn"]),
        ("CARD.Number", ["card.number"]),
        ("card", ["card"]),
        ("card.*", ["card.number", "card.ssn"]),
        ("people.ssn", ["people.0.ssn"]),
        ("people.*.ssn", ["people.0.ssn"]),
        ("**.ssn", ["ssn", "card.ssn", "people.0.ssn"]),
        ("**", ["*"]),
        ("number", None),
    ],
)
def test_configured_paths_are_masked_in_arguments(pattern, masked):
    record = mask_arguments({"ssn": 1, "card": {"number": 2, "ssn": 3}, "people": [{"ssn": 4, "name": "Ann"}]}, pattern)
    assert record.get("masked") == masked
    assert json.dumps(list(record["input"].values())).count("[masked]") == len(masked or ())


@pytest.mark.parametrize(
    "value",
    [
        {"name": "Authorization", "value": "SECRET"},
        {"Value": "SECRET", "Key": "STRIPE_KEY"},
        {"name": "ssn", "value": "SECRET"},
        ["mysql", "-u", "root", "-pSECRET"],
        ["sshpass", "-p", "SECRET", "ssh"],
        ["login", "--password", "SECRET"],
    ],
)
def test_credential_in_name_value_pair_or_argv_is_masked(value):
    assert mask_arguments({"a": value}, "**.ssn")["input"] == json.loads(
        re.sub("(-p)?SECRET", "[masked]", json.dumps({"a": value}))
    )


@pytest.mark.parametrize(
    "template",
    [
        '{"name": "Ann", "ssn": "SECRET"}',
        '[{"person": {"SSN": "SECRET", "name": "Ann"}}]',
        '{"output": "{\\"ssn\\": \\"SECRET\\", \\"name\\": \\"Ann\\"}"}',
        '{"a": {"ssn": "SECRET"}, "a": "twice"}',
        'Found: {"ssn": "SECRET", "name": "Ann"}',
        "{'ssn': 'SECRET', 'name': 'Ann'}",
        "name: Ann\nssn: SECRET\nage: 40",
        "Person(name='Ann', ssn='SECRET')",
    ],
)
def test_configured_paths_are_masked_in_results(template):
    record = Masker(["**.ssn"])(None, "msg", {"output": template.replace("SECRET", "078 05 1120")})
    assert record["output"] == template.replace("SECRET", "[masked]")
    assert record["masked"][0].startswith("output")


def test_result_without_matches_is_byte_identical():
    output = '{ "total":1.10,\n"issn": 7 }'
    assert Masker(["**.ssn"])(None, "msg", {"output": output}) == {"output": output}


def test_content_past_scan_limits_is_fully_masked():
    record = mask_arguments({"rows": [0] * (MAX_VALUES + 1), "text": "token=abcdefgh " * (MAX_SECRETS + 9), "n": 1})
    assert record["masked"] == ["rows", "text"]
    assert "abcdefgh" not in record["input"]["text"]
    assert record["input"]["n"] == 1
