"""One launcher per agent. Each routes the agent through the proxy using only flags and environment variables."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from callgate.launch.agents.base import AgentLauncher, BaseUrl, ProxyEndpoint
from callgate.launch.agents.claude import ClaudeLauncher
from callgate.launch.agents.codex import CodexLauncher
from callgate.launch.agents.gemini import GeminiLauncher
from callgate.launch.agents.opencode import OpencodeLauncher

__all__ = ["AgentLauncher", "BaseUrl", "ProxyEndpoint", "create_launcher"]

PROGRAMS = {"codex": CodexLauncher, "claude": ClaudeLauncher, "gemini": GeminiLauncher, "opencode": OpencodeLauncher}
PACKAGES = {
    "@openai/codex": CodexLauncher,
    "@anthropic-ai/claude-code": ClaudeLauncher,
    "@google/gemini-cli": GeminiLauncher,
    "opencode-ai": OpencodeLauncher,
}
PACKAGE_RUNNERS = ("npx", "bunx", "pnpx")


def create_launcher(argv: Sequence[str], environ: dict[str, str]) -> AgentLauncher:
    program = PurePath(argv[0]).name
    if program in PACKAGE_RUNNERS:
        end, word = next(((n, word) for n, word in enumerate(argv[1:], 2) if not word.startswith("-")), (1, ""))
        package = re.sub(r"(?<=.)@.*", "", word)
        return (PACKAGES | PROGRAMS).get(package, AgentLauncher)(argv[:end], argv[end:], environ)
    return PROGRAMS.get(program, AgentLauncher)(argv[:1], argv[1:], environ)
