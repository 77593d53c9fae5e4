"""Claude Code's `permissions`: rules of the form `Tool` or `Tool(pattern)`."""

import os
import posixpath
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from callgate.errors import UserError
from callgate.launch.agents.claude.settings import get_config_directory, read_user_layers, resolve_rule_path
from callgate.launch.agents.settings_files import get_list, read_json
from callgate.launch.importers.builder import (
    COMMAND_ARGUMENTS,
    SHELL_TOOLS,
    PolicyBuilder,
    UnsupportedRuleError,
    Verdict,
    to_policy_path,
)

VERDICTS: tuple[Verdict, ...] = ("deny", "ask", "allow")
RULE = re.compile(r"([\w*.-]+)(?:\((.*)\))?", re.DOTALL | re.ASCII)
PATH_ARGUMENTS = "file_path, filePath, notebook_path, dir_path, path"
READ_TOOLS = ("Read", "Glob", "Grep")
WRITE_TOOLS = ("Edit", "Write", "MultiEdit", "NotebookEdit")
WILDCARD = re.compile(r"[*?\[{]")


def import_rules(draft: PolicyBuilder) -> None:
    layers = [layer for layer in read_user_layers(os.environ) if layer.settings.get("permissions")]
    if not layers:
        raise UserError(
            f"Found no `permissions` in {get_config_directory(os.environ) / 'settings.json'} or in .claude/ here."
        )
    for source, settings, _ in layers:
        if not isinstance(settings["permissions"], dict):
            raise UserError(f"{source}: `permissions` must be a JSON object")
        for key, entries in settings["permissions"].items():
            _import_entries(draft, key, entries if isinstance(entries, list) else [entries], source)


def import_user_allow_rules(draft: PolicyBuilder, environ: Mapping[str, str]) -> list[Path]:
    """Imports what the user-level settings allow, and returns the files that were read."""
    file = get_config_directory(environ).absolute() / "settings.json"
    settings = read_json(file)
    for key in ("allow", "additionalDirectories"):
        _import_entries(draft, key, get_list(settings, "permissions", key), file)
    return [file]


def _import_entries(draft: PolicyBuilder, key: str, entries: list[object], source: Path | str) -> None:
    for entry in entries:
        try:
            _import_entry(draft, key, str(entry).replace("\N{NO-BREAK SPACE}", " ").strip(), source)
        except UnsupportedRuleError as error:
            draft.record_skipped_rule(str(source), f"{key} {entry}", str(error))


def _import_entry(draft: PolicyBuilder, key: str, entry: str, source: Path | str) -> None:
    if key == "additionalDirectories":
        draft.extend_variable("extra_writable", os.path.abspath(os.path.expanduser(entry)))  # noqa: PTH100, PTH111
        return
    if key not in VERDICTS:
        raise UnsupportedRuleError("a policy has no such setting")
    rule = RULE.fullmatch(entry)
    if not rule:
        raise UnsupportedRuleError("expected Tool or Tool(pattern)")
    tool, pattern = rule.groups()
    reason = f"Claude Code's settings {'deny' if key == 'deny' else 'ask about'} {entry}."
    if pattern in (None, "", "*"):
        _import_tool_rule(draft, key, tool, reason)
    elif tool == "Bash":
        _import_command_rule(draft, key, pattern, reason)
    elif tool in (*READ_TOOLS, *WRITE_TOOLS):
        _import_path_rule(draft, key, tool in WRITE_TOOLS, _to_glob(pattern, source, anywhere=key != "allow"), reason)
    elif tool == "WebFetch" and re.fullmatch(r"domain:(\*\.)?[\w-]+(\.[\w-]+)*", pattern):
        _import_host_rule(draft, key, pattern.removeprefix("domain:"), reason)
    else:
        raise UnsupportedRuleError(f"a policy has no such pattern for {tool}")


def _import_tool_rule(draft: PolicyBuilder, verdict: Verdict, tool: str, reason: str) -> None:
    is_whole_server = tool.startswith("mcp__") and tool.count("__") == 1 and not tool.endswith("*")
    names = [f"{tool}__*" if is_whole_server else tool, *(["hosted:web_search"] if tool == "WebSearch" else [])]
    if verdict != "allow":
        draft.add_rule(verdict, {"Bash": SHELL_TOOLS, "Edit": "$write_tools"}.get(tool, names), reason)
    elif tool in ("Bash", "WebFetch", "*", *READ_TOOLS, *WRITE_TOOLS):
        raise UnsupportedRuleError("the preset authorizes each use of this tool by its arguments")
    else:
        draft.extend_variable("extra_tools", names[0])


def _import_command_rule(draft: PolicyBuilder, verdict: Verdict, pattern: str, reason: str) -> None:
    prefix = re.sub(r"(:| +)\*$", "", pattern.strip())
    if verdict != "allow" and "*" in prefix:
        text = r"(^|[\s;&|(`])" + ".*".join(map(re.escape, prefix.split("*")))
        draft.add_rule(verdict, SHELL_TOOLS, reason, {COMMAND_ARGUMENTS: {"contains": text, "optional": True}})
        return
    try:
        words = shlex.split(prefix)
    except ValueError:
        raise UnsupportedRuleError("it has an unclosed quote") from None
    draft.add_command(verdict, words, reason, exact=prefix == pattern.strip())


def _import_path_rule(draft: PolicyBuilder, verdict: Verdict, writes: bool, glob: str, reason: str) -> None:
    base_path = glob.removesuffix("/**") or "/"
    # A pattern may name a file or a directory, and `a/**` also matches `a`.
    subtree_glob = f"{base_path.rstrip('/')}/**"
    if verdict == "allow":
        if WILDCARD.search(base_path):
            raise UnsupportedRuleError("the preset allows only whole directories, with no wildcard")
        draft.extend_variable("extra_writable" if writes else "extra_readable", base_path)
    elif not writes and verdict == "deny":
        draft.extend_variable("extra_secret_paths", subtree_glob)
    elif not writes:
        draft.add_rule(
            verdict, "$read_tools", reason, {PATH_ARGUMENTS: {"path": to_policy_path(subtree_glob), "optional": True}}
        )
    else:
        # Patches and commands then need approval, and the sandbox applies it.
        draft.extend_variable("extra_protected", subtree_glob)
        if verdict == "deny":
            draft.add_rule(verdict, ["Write", "Edit"], reason, {"file_path": {"path": to_policy_path(subtree_glob)}})


def _import_host_rule(draft: PolicyBuilder, verdict: Verdict, host: str, reason: str) -> None:
    if verdict == "allow":
        draft.extend_variable("extra_fetch_hosts", host)
    else:
        draft.add_rule(verdict, ["WebFetch", "webfetch"], reason, {"url": {"host": host}})


def _to_glob(pattern: str, source: Path | str, *, anywhere: bool) -> str:
    """Converts a .gitignore-style `pattern`, in which a name without a slash matches at any depth, to a glob."""
    if pattern.startswith("!"):
        raise UnsupportedRuleError("a policy has no exceptions to a list of paths")
    if anywhere and "/" not in pattern.rstrip("/") and pattern not in ("~", "~/", ".", "./"):
        pattern = f"**/{pattern}"
    return posixpath.normpath(resolve_rule_path(pattern, source))
