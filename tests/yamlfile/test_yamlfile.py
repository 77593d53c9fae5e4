from pathlib import Path

import pytest
from pydantic import BaseModel, ConfigDict

from callgate.yamlfile import FileError, parse_document, read_document
from callgate.yamlfile.document import MAX_BYTES


def parse_text(text):
    return parse_document(text if isinstance(text, bytes) else text.encode(), Path("f.yaml"))


@pytest.mark.parametrize(
    "text", ["no", "on", "012", "0x1f", "12:30", "1_000", "2026-01-31", "+4712", "1e5", ".inf", "="]
)
def test_yaml_1_1_implicit_types_are_parsed_as_strings(text):
    assert parse_text(f"a: {text}").data == {"a": text}


def test_json_scalars_keep_their_types_and_keys_are_strings():
    data = parse_text("1: [0, -12, 2.5, true, False, null, '7', !!str 8]\non:").data
    assert repr(data) == repr({"1": [0, -12, 2.5, True, False, None, "7", "8"], "on": None})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_parsing_is_independent_of_encoding_and_line_endings(encoding, newline):
    document = parse_text("a: |\n  é\n\nb:\n  - 1\n  - c: 2\n".replace("\n", newline).encode(encoding))
    assert document.data == {"a": "é\n", "b": [1, {"c": 2}]}
    assert [document.get_line(at) for at in (["b"], ["b", 1, "c"], ["b", 0, "absent"], ["b", 9])] == [4, 6, 5, 4]


def test_merge_keys_follow_yaml_precedence_and_aliases_are_copied():
    data = parse_text("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *a").data
    assert data["c"] == {"x": 3, "y": 1, "z": 2}
    assert data["d"] == data["a"]
    assert data["d"] is not data["a"]


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n"])
def test_empty_file_is_parsed_as_empty_mapping(text):
    assert parse_text(text).data == {}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\n'a': 3", "3: duplicate key 'a', first on line 1"),
        ("- a", "1: expected a mapping"),
        ("a: 1\n---\nb: 2", "3: a second YAML document"),
        ("a:\n\tb: 1", "2: not valid YAML.*not tabs"),
        ("a:\u00a01\nb: 2", "2: .*no-break space"),
        ("a: **/b", "1: .*starts with \\* in quotes"),
        ("a: *_file", "1: .*starts with \\* in quotes"),
        ("a: &a [*a]", "1: this alias has no anchor"),
        ('a: "C:\\qux"', "1: .*single quotes"),
        ("a: !!python/object:os.system x", "1: YAML tags are not read"),
        ("a: {[b]: 1}", "1: a key must be text"),
        ("a: {<<: 1}", "1: `<<` takes a mapping"),
        (b"a: 1\nb: caf\xe9\n", "2: .*UTF-8"),
        ("a: " + "[" * 70 + "]" * 70, "1: nested more than"),
        ("a: " + "[" * 100_000, "1: .*nest"),
        (BOMB, "7: too much data"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_yaml_error_includes_line(text, message):
    with pytest.raises(FileError, match=f"^f.yaml:{message}"):
        parse_text(text)


def test_unreadable_or_oversized_file_raises_file_error(tmp_path):
    (tmp_path / "big").write_bytes(b"#" * (MAX_BYTES + 1))
    for name, cause in (("absent", "cannot be read"), (".", "cannot be read"), ("big", "larger than")):
        with pytest.raises(FileError, match=cause):
            read_document(tmp_path / name)


class Server(BaseModel):
    model_config = ConfigDict(extra="forbid")
    port: int = 0
    api_key: str = ""


class Settings(BaseModel):
    servers: dict[str, list[Server]] | None = None


def test_validation_error_includes_line_and_closest_key():
    with pytest.raises(FileError) as caught:
        parse_text("servers:\n  a:\n  - prot: 1\n  - port: x\n    zzz: 1").validate_model(Settings)
    assert str(caught.value).splitlines() == [
        "f.yaml:3: unknown key `prot`; did you mean `port`?",
        "f.yaml:4: `port`: expected a whole number",
        "f.yaml:5: unknown key `zzz`; expected one of api_key, port",
    ]


@pytest.mark.parametrize(
    "entry", ["{port: hunter2}", "{api_key:hunter2}", "{api_key: [hunter2]}", '{api_key: "hunter2}']
)
def test_error_message_does_not_contain_value(entry):
    with pytest.raises(FileError) as caught:
        parse_text(f"servers: {{a: [{entry}]}}").validate_model(Settings)
    assert "hunter2" not in str(caught.value)
