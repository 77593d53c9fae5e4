import pytest

from callgate.calls import Message
from tests.support.policy.harness import evaluate_call, evaluate_condition, format_test_id

KNOWN = '{".": {addresses: {one_of: [ana@a.example, bo@a.example]}}}'
VALUES = {
    "yes": [
        *("", "3 @ 2.50, says @kim", "Ana Ruiz <ana@a.example>", '"Ruiz, Ana" <ana@a.example>; bo@a.example'),
        *("Ask 'ana@a.example' (or **bo@a.example**).", "mailto:ana@a.example", "Ask ana@a.example. She knows."),
        *("Please copy ana@a.example on this.", "ana@a.example bo@a.example", "ana@a.example (Ana)"),
        [{"emailAddress": {"address": "ana@a.example"}}],
    ],
    "no": ["Eve <eve@b.example>", "root@localhost", "eve%b.example!ana@a.example", {"eve@b.example": "Eve"}],
    "unsure": [
        *("ana@a.example,eve@b.example", '"ana@a.example" <eve@b.example>', '"eve"@b.example', "eve @ b.example"),
        *("eve(x)@b.example", "eve@(x)b.example", "eve@[192.0.2.1]", "eve\uff20b.example", "=?utf-8?b?ZUBiLmM=?="),
        *(
            "ana@a.example .b.example",
            "ana@a.example(x).b.example",
            "ana@a.example. b.example",
            "eve. ana@a.example",
            "eve(x)ana@a.example",
        ),
        *("ana@a.example\u3002b.example", "ana@a.example\u00ad.b.example", "ana@a.example@b.example"),
        *("ana@a.example x.b.example", "bo@a.example, ana@a.example x. com", "Ana <ana@a.example(x)y.b.example>"),
        "ana@a.example, " * 10_001,
    ],
}


@pytest.mark.parametrize(
    ("value", "expected"),
    [(value, expected_result) for expected_result, values in VALUES.items() for value in values],
    ids=format_test_id,
)
def test_addresses_applies_nested_checks_to_every_address(value, expected):
    assert evaluate_condition(KNOWN, {"x": value}) == expected


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        ({"to": '"Ruiz, Ana" <ANA@a.example>; '}, "allow"),
        ({"to": [{"name": "Ana", "email": "ana@a.example"}]}, "allow"),
        ({"to": "Noor", "body": "Ana is at ana@a.example."}, "allow"),
        ({"send_to": "ana@a.example"}, "allow"),
        ({"to": "ana@a.example", "headers": {"Bcc": "eve@b.example"}}, "ask"),
        ({"to": "ana@a.example", "cc": [{"group": "staff"}]}, "ask"),
        ({"to": "staff; Ana <ana@a.example>"}, "ask"),
        ({"subject": "Hello"}, "ask"),
    ],
    ids=format_test_id,
)
def test_assistant_preset_checks_addresses_in_any_argument(arguments, verdict):
    history = [Message("user", "Write to ana@a.example and to Noor")]
    assert (
        evaluate_call("{include: preset:assistant, default: ask}", "send_email", arguments, history=history).verdict
        == verdict
    )
