"""Renders an approval request. Call content is escaped, so it cannot move the cursor, set colours or spoof a line."""

import textwrap
from collections.abc import Iterator

from rich.cells import chop_cells

from callgate.approvals import ApprovalRequest
from callgate.approvals.display.fields import format_arguments
from callgate.text import escape_unprintable

PLAIN = ""
BOLD = "1"
DIM = "2"
BANNER = "1;7"
WARNING = "1;33"
DIFF_COLOURS = {"+": "32", "-": "31"}
BAR = " │ "
DEFAULT_COLUMNS = 80
DEFAULT_ROWS = 24
GRANT_KEY_LABELS = {"session": "[s] yes, this session", "always": "[a] always in this project"}

Row = tuple[str, str]
"""An SGR style, and text that fits the screen's width."""


class ApprovalPage:
    """A fixed title and key legend, with a scrollable view of the call between them."""

    def __init__(self, request: ApprovalRequest, columns: int, rows: int, footer: str = "") -> None:
        self._width = max((columns or DEFAULT_COLUMNS) - 1, 2 * len(BAR))
        self._title = self._split_text(BANNER, f"Callgate: allow {request.tool_name}? ")[0]
        self._body = [*self._build_body_rows(request), *self._wrap_text(DIM, footer)]
        self._keys = self._wrap_text(BOLD, _format_key_legend(request))
        self.height = max((rows or DEFAULT_ROWS) - len(self._keys) - 3, 1)
        """The number of body rows that are visible at once."""
        self._top = 0

    def scroll_rows(self, rows: int) -> None:
        self._top = max(min(self._top + rows, len(self._body) - self.height), 0)

    def render_screen(self, notice: str) -> bytes:
        end = self._top + self.height
        if not notice and len(self._body) > self.height:
            notice = (
                f"Lines {self._top + 1}-{min(end, len(self._body))} of {len(self._body)}: scroll with ↑ ↓ PgUp PgDn"
            )
        notice_row = self._split_text(WARNING, notice)[0]
        rows = [self._title, (PLAIN, ""), *self._body[self._top : end], notice_row, *self._keys]
        drawn = (f"\x1b[{number};1H\x1b[{style}m{text}\x1b[m" for number, (style, text) in enumerate(rows, 1))
        return ("\x1b[2J" + "".join(drawn)).encode()

    def _build_body_rows(self, request: ApprovalRequest) -> Iterator[Row]:
        # Commands are sorted first, so that a long description cannot scroll one out of view.
        for field in sorted(format_arguments(request.arguments), key=lambda field: field["kind"] != "command"):
            yield from self._split_text(DIM, field["name"])
            for line in field["text"].split("\n"):
                style = DIFF_COLOURS.get(line[:1], PLAIN) if field["kind"] == "diff" else PLAIN
                yield from self._split_text(style, line, BAR)
        yield PLAIN, ""
        yield from self._wrap_text(PLAIN, f"Why: {request.reason}")
        yield from self._wrap_text(DIM, f"Rules: {', '.join(request.rules)}")
        if request.scope_description:
            yield from self._wrap_text(PLAIN, f"Proposed grant: {request.scope_description}")

    def _wrap_text(self, style: str, prose: str) -> list[Row]:
        lines = textwrap.wrap(escape_unprintable(prose), self._width - 1, break_on_hyphens=False)
        return [row for line in lines for row in self._split_text(style, line)]

    def _split_text(self, style: str, text: str, margin: str = " ") -> list[Row]:
        """Splits `text` into rows at the screen's width, preserving every character including spaces."""
        fragments = chop_cells(escape_unprintable(text), self._width - len(margin)) or [""]
        return [(style, margin + fragment) for fragment in fragments]


def _format_key_legend(request: ApprovalRequest) -> str:
    if request.approvers:
        return "Only the named approvers can answer, in the console.   [Esc] back to the agent"
    grant_labels = [GRANT_KEY_LABELS[choice] for choice in request.grant_durations]
    return "   ".join(["[y] yes", *grant_labels, "[n] no"])
