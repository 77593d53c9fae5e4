"""The file accesses of curl, and the network hosts in a command's arguments."""

import re
from collections.abc import Iterator, Sequence

from callgate.policy.checks.shell.parser.model import Command, Word
from callgate.policy.checks.shell.parser.options import OptionSyntax
from callgate.policy.checks.shell.programs.access import Access, AccessType, get_word_accesses

_CURL = OptionSyntax(
    "-f -i -I -k -L -N -s -S -v -A= -d= -H= -m= -o= -w= -X= --fail --fail-with-body --head --include --location"
    " --silent --show-error --verbose --compressed --data= --data-raw= --json= --header= --max-time= --output="
    " --connect-timeout= --request= --retry= --write-out="
)
_URL = re.compile(r"[a-z][\w+.-]*://|[\w.-]+@[\w.-]+:", re.IGNORECASE)
_HOST = re.compile(r"(?:[a-z][\w+.-]*://(?:git@)?([\w.-]+(?::\d+)?)(?:[/?#]|\Z)|[\w.-]+@([\w.-]+):)", re.ASCII)
_OTHER_GITHUB = re.compile(r"--hostname|(?:--repo=|-R)?[\w-]++[.:][\w.:-]++/[^/]++/[^/]++$")
_GIT_REMOTE_COMMANDS = ("fetch", "pull", "clone", "ls-remote", "archive", "submodule", "subtree", "remote")
_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1)(?::\d+)?")


def get_curl_accesses(words: Sequence[Word]) -> Iterator[Access]:
    found = _CURL.parse_arguments(words)
    if found is None:
        yield from get_word_accesses(words, AccessType.OPERAND, "curl", sure=False)
        return
    for option in found.options:
        if option.value and option.name in ("-o", "--output"):
            yield Access(AccessType.WRITE, option.value)
        elif option.value and option.value.may_start_with("@"):
            yield Access(AccessType.READ, Word(option.value.text[1:]) if option.value.exact else option.value)
    yield from get_word_accesses([words[index] for index in found.operands], AccessType.MENTION, "curl", sure=False)


def get_curl_hosts(words: Sequence[Word]) -> list[str] | None:
    """Returns the hosts of a curl request; None if they are unknown or it sends data to a non-loopback host."""
    found = _CURL.parse_arguments(words)
    if found is None or not found.operands or not all(word.exact for word in words):
        return None
    formats = [option.value.text for option in found.get_options("-w", "--write-out") if option.value]
    if any(re.search(r"%output|^@", text) for text in formats):
        return None
    urls = [words[index].text for index in found.operands]
    named = get_url_hosts([Word(url if "://" in url else f"http://{url}") for url in urls])
    return None if named is None or (is_mutating_request(words) and not all(map(_LOOPBACK.fullmatch, named))) else named


def is_mutating_request(words: Sequence[Word]) -> bool:
    """Returns whether curl's arguments may send a body, or a method other than GET and HEAD."""
    found = _CURL.parse_arguments(words)
    if found is None or found.get_options("-d", "--data", "--data-raw", "--json"):
        return True
    methods = {option.value.text for option in found.get_options("-X", "--request") if option.value}
    return not methods <= {"GET", "HEAD"} or any(re.search(r"(?i)x-(?:http-)?method|_method=", w.text) for w in words)


def get_probed_host(words: Sequence[Word]) -> list[str] | None:
    """Returns the host of an `nc -z` port probe, or None for any other use of nc."""
    found = OptionSyntax("-z -v -w=").parse_arguments(words)
    is_literal = all(word.exact for word in words)
    if not (found and is_literal and found.get_options("-z") and len(found.operands) == 2):
        return None
    return get_url_hosts([Word(f"tcp://{words[found.operands[0]].text}")])


def get_url_hosts(words: Sequence[Word]) -> list[str] | None:
    """Returns the hosts of the URLs in `words`, or None if one is ambiguous. Only loopback hosts keep their port."""
    values = [re.sub(r"^--[\w-]+=", "", word.text) for word in words]
    found = [_HOST.match(value) for value in values if _URL.match(value)]
    named = [(host[1] or host[2]).lower() for host in found if host]
    if len(named) < len(found):
        return None
    return list(dict.fromkeys(host if _LOOPBACK.fullmatch(host) else host.partition(":")[0] for host in named))


def get_command_hosts(command: Command) -> list[str] | None:
    """Returns the hosts in the arguments of `command`, or None if they are ambiguous."""
    words = command.arguments
    if command.program == "curl":
        return get_curl_hosts(words)
    if command.program == "nc":
        return get_probed_host(words)
    if command.program == "gh" and any(_OTHER_GITHUB.match(word.text) for word in words):
        return None
    if command.program == "git" and words and words[0].text in _GIT_REMOTE_COMMANDS:
        # A repository may also be HOST:PATH or TRANSPORT::ADDRESS. After a remote name, that syntax is a refspec.
        operands = [word for word in words[1:] if not word.text.startswith("-")]
        after_remote = words[0].text in ("fetch", "pull") and len(words) > 1 and words[1].text.isalpha()
        if not after_remote and any(":" in word.text and not _URL.match(word.text) for word in operands):
            return None
    return get_url_hosts(words)
