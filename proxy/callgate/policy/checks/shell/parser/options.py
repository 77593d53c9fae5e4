"""Parses a command's arguments into options and operands, as getopt does."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from callgate.policy.checks.shell.parser.model import Word


@dataclass(frozen=True, slots=True)
class Option:
    name: str
    value: Word | None
    index: int
    """The index of the argument that contains the value, or of the option if it has none."""


@dataclass(slots=True)
class ParsedArguments:
    options: list[Option] = field(default_factory=list)
    operands: list[int] = field(default_factory=list)
    """The argument indexes of the operands."""

    def get_options(self, *names: str) -> list[Option]:
        return [option for option in self.options if option.name in names]


class OptionSyntax:
    """The known options of one program, as in `OptionSyntax("-a -n= --all --color?")`.

    `=` marks a required value, and `?` an optional value attached to the same word.
    """

    def __init__(self, options: str) -> None:
        self._value_markers = {each.rstrip("=?"): each[-1] if each[-1] in "=?" else "" for each in options.split()}

    def parse_arguments(self, words: Sequence[Word], *, mixed: bool = True) -> ParsedArguments | None:
        """Parses `words`; returns None if an option is unknown or a computed word may be an option.

        Unless `mixed`, the first operand ends option parsing.
        """
        found = ParsedArguments()
        index = 0
        while index < len(words):
            word = words[index]
            if word.equals_literal("--"):
                index += 1
                break
            if word.may_start_with("-") and not word.equals_literal("-"):
                last = self._parse_option(words, index, found)
                if last is None:
                    return None
                index = last
            elif mixed:
                found.operands.append(index)
            else:
                break
            index += 1
        found.operands += range(index, len(words))
        return found

    def _parse_option(self, words: Sequence[Word], index: int, found: ParsedArguments) -> int | None:
        """Parses a long option or a short option cluster, and returns the index of the last word consumed."""
        word = words[index]
        if word.is_variadic:
            return None
        if word.text.startswith("--"):
            name, equals, rest = word.text.partition("=")
            attached = bool(equals)
        else:
            end = 2
            while end < min(len(word.text), 32) and self._value_markers.get("-" + word.text[end - 1]) == "":
                found.options.append(Option("-" + word.text[end - 1], None, index))
                end += 1
            name = "-" + word.text[end - 1 : end]
            rest = word.text[end:]
            attached = bool(rest)

        value_marker = self._value_markers.get(name)
        if value_marker is None or (attached and not value_marker) or not (attached or word.exact):
            return None
        value = Word(rest, word.exact, word.suffix) if attached else None
        if value_marker == "=" and not attached:
            index += 1
            if index == len(words) or words[index].is_variadic:
                return None
            value = words[index]
        found.options.append(Option(name, value, index))
        return index
