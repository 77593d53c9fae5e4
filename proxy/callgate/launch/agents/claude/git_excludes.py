"""Makes git ignore the files that Claude Code's sandbox replaces: `git add -A` fails on one, or adds its stand-in."""

import hashlib
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from callgate.launch.host import host_paths
from callgate.launch.host.programs import run_program
from callgate.policy.matching.globs import escape_glob

COMMANDS = r"""callgate_file=$TMPDIR/callgate-git-%(digest)s
if (
  partial=$(mktemp) || exit
  {
    cat %(user_file)s; printf '\n%%s' %(patterns)s ''
    top=%(top)s awk '{ gsub(/\\040/, " ", $5) }
      $4 == "/null" && index($5, ENVIRON["top"] "/") == 1 { print substr($5, length(ENVIRON["top"]) + 1) }
    ' /proc/self/mountinfo
  } >"$partial" && mv "$partial" "$callgate_file.excludes" &&
    printf '[core]\nexcludesFile = "%%s"\n' "$callgate_file.excludes" >"$partial" && mv "$partial" "$callgate_file"
) 2>/dev/null; then
  export "GIT_CONFIG_KEY_${GIT_CONFIG_COUNT:-0}="%(key)s "GIT_CONFIG_VALUE_${GIT_CONFIG_COUNT:-0}=$callgate_file"
  export GIT_CONFIG_COUNT=$((${GIT_CONFIG_COUNT:-0} + 1))
fi"""
"""The sandbox mounts /dev/null over missing names such as .bashrc, so the list is read from its mount table."""


def build_commands(replaced_paths: Iterable[Path], environ: Mapping[str, str]) -> str:
    """Returns shell commands that add the sandbox's placeholders and `replaced_paths` to this repository's excludes."""
    located = run_program(["git", "rev-parse", "--show-toplevel", "--absolute-git-dir"], environ).output.splitlines()
    if len(located) != 2:
        return ""
    top, git_directory = located
    config_home = environ.get("XDG_CONFIG_HOME") or host_paths.get_home_directory() / ".config"
    configured = run_program(["git", "config", "--path", "core.excludesFile"], environ).output.removesuffix("\n")
    patterns = [f"/{escape_glob(str(path.relative_to(top)))}" for path in replaced_paths if path.is_relative_to(top)]
    return COMMANDS % {
        "digest": hashlib.sha256(os.fsencode(Path.cwd())).hexdigest()[:16],
        "user_file": shlex.quote(str(Path(top, configured) if configured else Path(config_home, "git/ignore"))),
        "patterns": shlex.join(patterns),
        "top": shlex.quote(top),
        "key": shlex.quote(f"includeIf.gitdir:{escape_glob(git_directory)}.path"),
    }
