"""The grant scopes for a command, and its label in a decision's reason."""

import re
import shlex
from itertools import takewhile

from callgate.policy.checks.shell.analysis.effects import Invocation
from callgate.policy.checks.shell.grants import side_effects
from callgate.policy.checks.shell.grants.prefixes import MAX_LENGTH, get_prefix
from callgate.policy.checks.shell.parser.model import Word
from callgate.policy.checks.shell.programs import network
from callgate.policy.matching import globs

EXACT = "exactly "
"""Starts a scope's `command` that covers one command line instead of a prefix."""

# The commands in a family have equivalent effects, so they share one grant scope.
_FAMILIES = (
    "gh {{pr,issue,run,workflow,release,repo} {view,list,diff,checks,status,watch},search {code,issues,prs},api GET}",
    "git {fetch,ls-remote}",
    "git {checkout,switch}",
    "git {stash,stash push,stash pop,stash apply}",
    "git {merge,rebase,cherry-pick}",
    "docker {ps,logs,images}",
    "tmux {ls,list-sessions,list-windows,list-panes,has-session,capture-pane,display-message}",
    "{ps,pgrep,lsof}",
)
_FAMILY_OF = {member: family for family in _FAMILIES for member in globs.expand_braces(family) or ()}
_RUNS_NO_PROJECT_CODE = re.compile(
    r"\{?(?:gh|curl|nc|rm|rmdir|ln|chmod|kill|pkill|ps|export|unset|tmux|aws|az|gcloud|kubectl"
    r"|git \{?(?:fetch|clone|branch|tag|stash|rm|mv|reset|remote)|docker \{?(?:ps|inspect))(?:[ ,]|$)"
)
# An exact scope is stored and logged with its values, so a command line that may contain a credential gets none.
_CREDENTIAL = re.compile(r"(?i)auth(?!or(?!i[sz]))|token|secret|passw|cookie|api.?key|://[^/\s]*:[^/\s]*@")
_STANDARD_INPUT = re.compile(r"(?:.*[=@]|-\w)?(?:-|/dev/(?!null$).*)")


def get_grant_scopes(invocation: Invocation) -> list[dict[str, str]] | None:
    """Returns the scopes that together cover `invocation`, or None if it cannot be granted.

    A query or a project command is covered by its prefix and hosts. Any other needs an exact match.
    """
    command = invocation.command
    prefix = get_prefix(command)
    hosts = network.get_command_hosts(command)
    if prefix is None or hosts is None or not invocation.is_plain:
        return None
    if not all(word.exact for word in invocation.environment):
        return None
    environment = [word.text for word in invocation.environment]
    if side_effects.is_query_or_project_command(prefix) and not side_effects.is_mutating(prefix):
        text = shlex.join([*environment, *prefix.words])
        text = _FAMILY_OF.get(text, text)
        found = [{"command": text, "host": host} for host in hosts] or [{"command": text}]
    else:
        found = [{"command": EXACT + line} for line in _format_command_lines(invocation, environment)]
    is_valid = all(len(scope["command"]) <= MAX_LENGTH and scope["command"].isprintable() for scope in found)
    return found if found and is_valid else None


def _format_command_lines(invocation: Invocation, environment: list[str]) -> list[str]:
    """Returns the command line for each possible working directory; empty if the text does not determine it."""
    arguments = [_quote_argument(word) for word in invocation.command.arguments]
    line = " ".join([shlex.join([*environment, invocation.command.name]), *arguments])
    if not all(arguments) or None in invocation.directories or _CREDENTIAL.search(line):
        return []
    directories = [directory.removeprefix("./") for directory in invocation.directories if directory]
    return [line if directory == "." else f"cd {shlex.quote(directory)} && {line}" for directory in directories]


def _quote_argument(word: Word) -> str:
    """Returns `word` as shell text; empty if its value is computed or comes from standard input."""
    if word.exact:
        return "" if word.text != "--" and _STANDARD_INPUT.fullmatch(word.text) else shlex.quote(word.text)
    return word.glob if word.glob and not word.matches_dotfiles and not re.search(r"[\s']", word.glob) else ""


def format_command_label(invocation: Invocation) -> str:
    """Returns the command's label for a reason. Argument values are omitted because they may be credentials."""
    command = invocation.command
    settings = [f"{word.text.partition('=')[0]}=…" for word in invocation.environment]
    prefix = get_prefix(command)
    given = prefix.words[1:] if prefix else [word.text for word in command.arguments[:1]]
    plain = list(takewhile(lambda text: re.fullmatch(r"[a-z][a-z:-]*|GET|POST", text), given))
    flag = [text for text in given[len(plain) :][:1] if re.fullmatch(r"-\w", text)]
    return " ".join([*settings, command.name, *plain, *flag])


def may_run_project_code(words: str) -> bool:
    return not _RUNS_NO_PROJECT_CODE.match(re.sub(rf"^{EXACT}(?:cd \S+ && )?", "", words))
