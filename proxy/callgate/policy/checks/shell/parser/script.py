"""Parses shell text into a Script.

The syntax tree supplies only token positions and syntax validation. Each token and each gap between tokens is
rescanned by bash's rules, and any mismatch makes the text unparsable.
"""

import re

from tree_sitter import Node

from callgate.policy.checks.shell.budget import WORD_COST, WorkBudget
from callgate.policy.checks.shell.parser import grammar, model, variables
from callgate.policy.checks.shell.parser.model import Assignment, Redirect, Script, Separator, UnparsableError, Word
from callgate.policy.checks.shell.parser.words import WordScanner
from callgate.policy.checks.shell.parser.wrappers import KEYWORDS, MAX_DEPTH, unwrap_command

_GAP = re.compile(r"(?:[ \t\n]++|\\\n)*+")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|&>>?|<<[<-]?|>>|>\||[<>]&-?|<>|\(\(|[;&|()]|[<>](?!\()")
_DESCRIPTOR = re.compile(r"[0-9]{1,4}(?=[<>][^(])")
_ODD_DESCRIPTOR = re.compile(r"(?:[0-9]++|\{[^\s{}]*+\})[<>]")
_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*+)\+?=")
_COMMENT = re.compile(r"#[^\r\n]*")
_DELIMITER = re.compile(r"""'([\w.-]+)'|"([\w.-]+)"|\\([\w.-]+)|([\w.-]+)""")
_PLAIN_WORD = re.compile(r"[\w./:-]++(?=[ \t\n;&|)]|\Z)", re.ASCII)  # Fast path for words without shell metacharacters.
_LINE_END = re.compile(r"[ \t]*\n")

_HEADERS = frozenset({"for_statement", "case_statement", "case_item", "function_definition"})
_WORDS = frozenset(
    {"word", "number", "string", "raw_string", "ansi_c_string", "concatenation", "extglob_pattern", "regex"}
    | {"simple_expansion", "expansion", "arithmetic_expansion", "brace_expression", "$", "==", "=~"}
    | {"command_substitution", "process_substitution", "variable_assignment", "variable_name", "export", "unset"}
)


def parse_script(value: str | list[str], budget: WorkBudget) -> Script | None:
    """Parses shell text or an argv. Returns None if it is unparsable, and so may run any command."""
    parser = _ScriptParser(budget)
    try:
        if isinstance(value, str):
            parser.parse_text(value, 0)
        else:
            _require_parsable(all(isinstance(word, str) and "\0" not in word for word in value))
            _require_parsable(sum(len(word) + 1 for word in value) <= grammar.MAX_CHARACTERS)
            _require_parsable(budget.try_charge(WORD_COST * len(value)))
            parser.add_command([Word(word) for word in value], 0)
    except UnparsableError:
        return None
    return parser.script


class _ScriptParser:
    """The parser state for one argument value and its nested scripts."""

    def __init__(self, budget: WorkBudget) -> None:
        self.script = Script()
        self.budget = budget

    def parse_text(self, text: str, depth: int) -> None:
        root = grammar.parse_syntax_tree(text, self.budget)
        _CommandListParser(self, text, 0, depth).parse_nodes(root.children, len(text))

    def add_command(self, words: list[Word], depth: int) -> None:
        unwrap_command(words, self.script, depth, self.parse_text)


class _CommandListParser:
    """Parses one command list: a whole text or the body of a substitution."""

    def __init__(self, parser: _ScriptParser, text: str, start: int, depth: int) -> None:
        _require_parsable(depth <= MAX_DEPTH)
        self._parser = parser
        self._script = parser.script
        self._text = text
        self._position = start
        self._depth = depth
        self._words: list[Word] = []
        self._assignments: list[tuple[str, Word]] = []  # The assignments before the current command's first word.
        # The variable and items of a `for` whose `do` is not yet parsed.
        self._loop: tuple[str, list[Word]] | None = None
        self._has_command = False  # The current command has a word, an assignment or a redirect.
        self._closed = False  # The current command accepts no more words.
        self._in_test = False  # The position is between `[[` and `]]`.
        self._redirect = ""  # The redirect operator whose target is pending.
        self._heredoc: tuple[str, re.Match[str]] | None = None  # The operator and delimiter of a pending heredoc body.

    def parse_nodes(self, nodes: list[Node], end: int) -> None:
        self._add_separator("(")
        for parent, token in grammar.iter_tokens("", nodes):
            kind = token.type
            if kind == "heredoc_body":
                self._consume_heredoc_body(token)
            elif kind == "heredoc_end":
                _require_parsable(self._heredoc is None and token.end_byte == self._position)
            else:
                self._skip_whitespace(token.start_byte)
                self._position = self._consume_token(parent, token)
                here_string = self._redirect == "<<<"  # Masking replaced it with `<` and two spaces.
                _require_parsable(self._position == token.end_byte + 2 * here_string)
        self._skip_whitespace(end)
        self._finish_command()
        _require_parsable(self._heredoc is None and self._loop is None)
        self._add_separator(")")

    def _add_separator(self, text: str) -> None:
        self._script.steps.append(Separator(text))

    def _skip_whitespace(self, index: int) -> None:
        _require_parsable(self._position <= index and _GAP.fullmatch(self._text, self._position, index))
        if "\n" in self._text[self._position : index].replace("\\\n", ""):
            _require_parsable(self._heredoc is None)
            self._finish_command()
            self._add_separator("\n")
        self._position = index

    def _consume_token(self, parent: str, token: Node) -> int:
        """Consumes `token`, and returns its end index by bash's rules."""
        text = self._text
        start = self._position
        if not self._redirect and (found := _PLAIN_WORD.match(text, start)):
            self._consume_word(parent, token, Word(found[0]), found[0])
        elif found := _COMMENT.match(text, start):
            _require_parsable(token.type == "comment")
        elif self._redirect in ("<<", "<<-"):
            found = _DELIMITER.match(text, start)
            if not found or self._heredoc or token.type != "heredoc_start":
                raise UnparsableError
            self._heredoc = (self._redirect, found)
            self._redirect = ""
        elif found := _DESCRIPTOR.match(text, start):
            _require_parsable(not self._redirect)
        elif found := _OPERATOR.match(text, start):
            self._consume_operator(found[0], parent)
        else:
            return self._scan_word(parent, token)
        return found.end()

    def _consume_operator(self, operator: str, parent: str) -> None:
        _require_parsable(not self._redirect and operator != "((" and not (operator == "(" and self._has_command))
        if "<" in operator or ">" in operator:
            self._has_command = True
            self._redirect = "" if operator.endswith("&-") else operator
        else:
            self._finish_command()
            # Parentheses also delimit `case` patterns.
            is_punctuation = operator in ("(", ")") and parent != "subshell"
            self._add_separator(";" if is_punctuation else operator)

    def _scan_word(self, parent: str, token: Node) -> int:
        text = self._text
        start = self._position
        _require_parsable(not _ODD_DESCRIPTOR.match(text, start))
        assignment = None if self._redirect or parent in _HEADERS else _ASSIGNMENT.match(text, start)
        exported = bool(self._words) and self._words[0].equals_literal("export") and parent == "declaration_command"
        word, end = self._create_word_scanner(token).scan_word(start, splits=not (assignment and exported))
        written = text[start:end]
        _require_parsable(written and not (self._heredoc and "\n" in written))
        self._consume_word(parent, token, word, written, assignment[1] if assignment else None)
        return end

    def _consume_word(self, parent: str, token: Node, word: Word, written: str, assigned: str | None = None) -> None:
        """Consumes `word`. `assigned` is the variable name if the word has the form of an assignment."""
        kind = token.type
        if kind in KEYWORDS:
            _require_parsable(written == kind and not self._has_command and written != "select")
            self._consume_keyword(written)
            return
        _require_parsable(kind in _WORDS)
        if parent in _HEADERS:
            _require_parsable(not self._has_command)
            self._consume_header_word(parent, token, written, word)
        elif self._redirect:
            self._consume_redirect_target(word)
        elif assigned and not self._words:
            self._assignments.append((assigned, word))
            self._has_command = True
        else:
            _require_parsable(not self._closed)
            self._in_test = written != "]]" if self._in_test else written == "[[" and not self._words
            self._words.append(word)
            self._has_command = True

    def _consume_keyword(self, keyword: str) -> None:
        self._add_separator(keyword)
        self._script.has_loops |= keyword == "do"
        if keyword == "do" and self._loop:
            name, items = self._loop
            self._loop = None
            variables.bind_loop_variable(Assignment(name, "loop", tuple(items)), self._script)

    def _consume_header_word(self, parent: str, token: Node, written: str, word: Word) -> None:
        """Consumes a word outside a command: a loop variable or item, a `case` pattern or a function name."""
        if parent == "function_definition":
            self._script.is_plain = False
            self._script.has_loops = True
            self._script.opaque_construct = f"{written}()"
        elif token.type == "variable_name":
            _require_parsable(self._loop is None)
            self._loop = (written, [])
        elif self._loop:
            self._loop[1].append(word)

    def _consume_redirect_target(self, word: Word) -> None:
        operator = self._redirect
        self._redirect = ""
        if operator == "<<<":
            self._script.inputs.append(word)
        self._closed |= operator.startswith("&>")  # A POSIX shell parses the following words as a new command.
        duplicates = operator.endswith("&") and word.exact and re.fullmatch(r"[0-9]+|-", word.text)
        if operator == "<<<" or duplicates or word.equals_literal("/dev/null"):
            return
        # Bash expands the target of `>&` a second time.
        _require_parsable(not operator.endswith("&") or (word.exact and re.fullmatch(r"[\w./-]+", word.text)))
        writes = operator != "<" or word.may_start_with("/dev/tcp/") or word.may_start_with("/dev/udp/")
        self._script.steps.append(Redirect(word, writes))
        if writes:
            self._script.is_plain = False

    def _consume_heredoc_body(self, token: Node) -> None:
        line_end = _LINE_END.match(self._text, self._position)
        if not self._heredoc or not line_end:
            raise UnparsableError
        operator, written = self._heredoc
        self._heredoc = None
        tabs = r"\t*+" if operator == "<<-" else ""
        ending = r"\n|\Z|.*\)" if self._depth else r"\n|\Z"  # In a substitution, `EOF)` ends the body too.
        closing = re.compile(rf"\n{tabs}{re.escape(written[written.lastindex or 0])}(?={ending})")
        found = closing.search(self._text, line_end.end() - 1)
        if not found or self._text[found.end() : found.end() + 1] not in ("", "\n"):
            raise UnparsableError
        start = line_end.end()
        end = found.start() + 1
        self._script.inputs.append(Word(self._text[start:end]))
        if written[4]:  # The delimiter is not quoted.
            # The body is expanded for an earlier command on the line, so a later `cd` does not apply to it.
            self._finish_command()
            self._add_separator(";")
            self._create_word_scanner(token).scan_heredoc(start, end)
            joined = re.sub(r"(\\\\)|\\\n", r"\1", self._text[start - 1 : end])
            _require_parsable(joined.endswith("\n") and not closing.search(joined))
        self._finish_command()
        self._position = found.end()

    def _create_word_scanner(self, token: Node) -> WordScanner:
        inner = grammar.find_substitutions(token)

        def parse_substitution(start: int) -> int:
            node = inner.get(start)
            if node is None or self._text[node.end_byte - 1 : node.end_byte] != ")":
                raise UnparsableError
            nested_parser = _CommandListParser(self._parser, self._text, start, self._depth + 1)
            nested_parser.parse_nodes(node.children[1:-1], node.end_byte - 1)
            return node.end_byte

        def parse_backticks(text: str) -> None:
            self._parser.parse_text(text, self._depth + 1)

        def record_variable(name: str) -> None:
            self._script.steps.append(model.VariableUse(name))

        return WordScanner(self._text, parse_substitution, parse_backticks, record_variable)

    def _finish_command(self) -> None:
        _require_parsable(not self._redirect and not self._in_test)
        for name, word in self._assignments:
            assignment = Assignment(name, "prefix" if self._words else "plain", variables.get_assigned_value(word))
            variables.record_assignment(assignment, self._script)
        self._parser.add_command(self._words, self._depth)
        self._words = []
        self._assignments = []
        self._has_command = False
        self._closed = False


def _require_parsable(condition: object) -> None:
    if not condition:
        raise UnparsableError
