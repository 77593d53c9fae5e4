"""The work budget that bounds the time and memory of shell analysis for one tool call.

A unit is roughly a microsecond of CPU under the coding-agent preset. Work is counted, not timed, so a verdict is
reproducible.
"""

from callgate.policy.checks.shell.parser.model import Word

MAX_UNITS = 2_000_000
PARSER_STEP_COST = 1_000  # A step is 100 parser operations, or about 15 words.
WORD_COST = 65
SCANNED_CHARACTERS_PER_UNIT = 16
MAX_WORDS = MAX_UNITS // WORD_COST


class BudgetExceededError(Exception):
    """The analysis needs more than `MAX_UNITS`, so its result is indeterminate."""


class WorkBudget:
    def __init__(self) -> None:
        self._remaining_units = MAX_UNITS

    def try_charge(self, units: int) -> bool:
        """Deducts `units`, and returns False if the budget is exceeded."""
        self._remaining_units -= units
        return self._remaining_units >= 0

    def charge(self, units: int) -> None:
        if not self.try_charge(units):
            raise BudgetExceededError

    def charge_scan(self, text: str) -> None:
        self.charge(len(text) // SCANNED_CHARACTERS_PER_UNIT)

    def charge_path(self, path: Word, directory: str | None, *, is_recursive: bool = False) -> None:
        """Charges in advance for matching `path`, relative to `directory`, against a policy's globs."""
        text = f"{directory}/{path.glob or path.text}"
        depth = text.count("/")
        units = 180 + len(text) // 2
        if path.glob:
            units += 5_000 + 700 * depth + 500 * len(path.glob)
        if is_recursive:
            units += 1_500 + 15 * depth**2
        self.charge(units)
