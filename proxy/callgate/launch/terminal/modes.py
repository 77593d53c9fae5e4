"""Saves and restores the terminal's modes around an approval prompt."""

import re

ALTERNATE_SCREENS = {b"47", b"1047", b"1049"}
CURSOR = b"25"
INPUT_MODES = {b"1", b"1000", b"1002", b"1003", b"1004", b"1006", b"1007", b"2004", b"2031"}
"""Application cursor keys, bracketed paste, and mouse, focus and theme reports."""
MODES_OR_ERASURE = re.compile(rb"\x1b\[\?([\d;]{1,40})([hl])|\x1b(?:\[[23]J|\[(?:1;1)?H\x1b\[0?J|c)")
KEY_PROTOCOL = re.compile(rb"\x1b\[[>=][\d;]{0,8}u")
MAX_SEQUENCE_BYTES = 48

CANCEL_SEQUENCE = b"\x18"
END_SYNCHRONIZED_UPDATE = b"\x1b[?2026l"
ENTER_ALTERNATE_SCREEN = b"\x1b[?1049h"
LEAVE_ALTERNATE_SCREEN = b"\x1b[?1049l"
SAVE_CURSOR = b"\x1b7"
RESTORE_CURSOR = b"\x1b8"
HIDE_CURSOR = b"\x1b[?25l"
SHOW_CURSOR = b"\x1b[?25h"
PLAIN_TEXT = b"\x1b[0m\x1b(B\x0f"
CLEAR = b"\x1b[2J"
PUSH_PLAIN_KEYS = b"\x1b[>0u"
POP_KEYS = b"\x1b[<u"


class ScreenModes:
    """Tracks the terminal modes that an approval prompt changes."""

    def __init__(self) -> None:
        self.alternate = False
        """Whether the command uses the alternate screen, in which case a prompt overwrites its output."""
        self.has_erased_screen = False
        """Whether the command has erased the main screen, which had the start-up messages."""
        self._input_modes: set[bytes] = set()
        self._cursor_visible = True
        self._encodes_keys = False
        self._tail = b""

    def track_output(self, output: bytes) -> None:
        # The previous chunk's tail is rescanned, because an escape sequence can span two chunks.
        text = self._tail + output
        self._tail = text[-MAX_SEQUENCE_BYTES:]
        for numbers, action in MODES_OR_ERASURE.findall(text):
            self.has_erased_screen |= not action and not self.alternate
            modes = set(numbers.split(b";"))
            self._input_modes |= modes & INPUT_MODES
            if modes & ALTERNATE_SCREENS:
                self.alternate = action == b"h"
            if CURSOR in modes:
                self._cursor_visible = action == b"h"
        if KEY_PROTOCOL.search(text):
            self._encodes_keys = True

    def build_enter_sequence(self) -> bytes:
        """Returns the escape sequences that prepare the terminal for a prompt, from any state."""
        screen = SAVE_CURSOR if self.alternate else ENTER_ALTERNATE_SCREEN
        keys = PUSH_PLAIN_KEYS if self._encodes_keys else b""
        return CANCEL_SEQUENCE + END_SYNCHRONIZED_UPDATE + screen + keys + PLAIN_TEXT + HIDE_CURSOR

    def build_restore_sequence(self) -> bytes:
        """Returns the escape sequences that restore the modes. The alternate screen is cleared for a redraw."""
        keys = POP_KEYS if self._encodes_keys else b""
        screen = CLEAR + RESTORE_CURSOR if self.alternate else LEAVE_ALTERNATE_SCREEN
        return keys + screen + (SHOW_CURSOR if self._cursor_visible else b"")

    def build_reset_sequence(self) -> bytes:
        """Returns the escape sequences that turn off the modes that the command set, for the shell."""
        keys = POP_KEYS if self._encodes_keys else b""
        screen = LEAVE_ALTERNATE_SCREEN if self.alternate else b""
        inputs = b"".join(b"\x1b[?%bl" % mode for mode in sorted(self._input_modes))
        return END_SYNCHRONIZED_UPDATE + keys + screen + inputs + PLAIN_TEXT + SHOW_CURSOR
