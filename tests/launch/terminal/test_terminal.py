"""The terminal approval prompt, tested through a terminal emulator."""

import json
import shlex
import time
from types import SimpleNamespace

import pyte
import pytest

from callgate.demo.mock_responses import Turn
from callgate.launch.terminal.modes import ScreenModes
from callgate.launch.terminal.page import ApprovalPage
from callgate.launch.terminal.prompt import IDLE_BEFORE_SECONDS
from tests.support.launch.harness import CLIENT, build_shell_turn


def build_request(arguments, **changes):
    defaults = {"tool_name": "Bash", "reason": "It publishes.", "rules": ["a"], "grant_durations": []}
    return SimpleNamespace(arguments=arguments, approvers=None, scope_description=None, **defaults | changes)


def render_rows(output, columns=40, rows=12):
    screen = pyte.Screen(columns, rows)
    pyte.ByteStream(screen).feed(output)
    return [row.rstrip() for row in screen.display]


def press_key(terminal, key):
    time.sleep(IDLE_BEFORE_SECONDS + 0.2)
    terminal.send_keys(key)


def test_prompt_accepts_isolated_key_ignores_typing_and_persists_grant(run, provider, terminal):
    provider.set_script(build_shell_turn("bun run lint"), build_shell_turn("git push", "two"), Turn("I cannot."))
    ask = f"{shlex.join([*CLIENT, 'anthropic', 'anthropic'])} >replies"
    full_screen = 'printf "\\033[?1049hpicture"; trap "echo redrawn" WINCH'
    script = f'{full_screen}; tty >name; {ask}; read -r line; echo "got $line"; until read -r line; do :; done'
    terminal.send_keys("y\n")
    run.start_command(["sh", "-c", script], **terminal.build_popen_options("stdout", "stderr"))

    terminal.expect_output(r"(?s)bun run lint.*\[a\] always.*\a")
    press_key(terminal, "yes and")
    terminal.expect_output("ignored as typing")
    assert run.call_admin_api("approvals", link=terminal.expect_output(r"Console: (\S+)")[1])["approvals"]
    press_key(terminal, "a")
    terminal.expect_output(r"(?s)git push.*\[y\] yes +\[n\] no")
    press_key(terminal, "n")
    terminal.expect_output("redrawn")
    terminal.expect_output("got y\r\n")  # The type-ahead input reached the command.
    terminal.send_keys("\n")

    assert run.wait_for_exit() == 0
    assert (run.project / "name").read_text().strip() != terminal.name
    first, second = (text for _, text in json.loads((run.project / "replies").read_text())["replies"])
    assert "bun run lint" in first
    assert "git push" not in second
    assert terminal.is_cooked()

    provider.set_script(build_shell_turn("bun run lint"))
    run.environ["CALLGATE_ADMIN__TOKEN"] = "an-admin-token-for-tests"
    assert run.run_command([*CLIENT, "anthropic"]) == 0
    assert "bun run lint" in run.stdout


def test_control_characters_in_call_are_escaped():
    command = "ls\x1b[2J\r\x9b1;1H\u202e\n [y] yes\n" + "字" * 20

    rows = render_rows(
        ApprovalPage(
            build_request({"description": "d", "command": command}, tool_name="B\x1b[H"), 40, 14
        ).render_screen(""),
        40,
        14,
    )

    assert rows[0] == r" Callgate: allow B\x1b[H?"
    assert rows[2:7] == [" command", r" │ ls\x1b[2J\r\x9b1;1H\u202e", " │  [y] yes", " │ " + "字" * 18, " │ 字字"]


def test_long_call_shows_line_range_and_scrolls_to_end():
    page = ApprovalPage(build_request({"command": "\n".join(map(str, range(50)))}), 40, 12)

    assert render_rows(page.render_screen(""))[-2:] == [" Lines 1-8 of 54: scroll with ↑ ↓ PgUp", " [y] yes   [n] no"]
    page.scroll_rows(1000)
    assert render_rows(page.render_screen(""))[6:9] == [" │ 49", "", " Why: It publishes."]


@pytest.mark.parametrize(
    ("pieces", "leaves_alternate", "shows_cursor"),
    [
        ([b"text"], True, True),
        ([b"\x1b[?10", b"49;25h\x1b[?2", b"5l"], False, False),
        ([b"\x1b[?1049h", b"x" * 100, b"\x1b[?1049l", b"more"], True, True),
    ],
)
def test_screen_modes_are_restored_after_prompt(pieces, leaves_alternate, shows_cursor):
    modes = ScreenModes()
    for piece in pieces:
        modes.track_output(piece)

    assert (b"\x1b[?1049h" in modes.build_enter_sequence(), b"\x1b[?1049l" in modes.build_restore_sequence()) == (
        leaves_alternate,
    ) * 2
    assert (b"\x1b[?25h" in modes.build_restore_sequence()) is shows_cursor
