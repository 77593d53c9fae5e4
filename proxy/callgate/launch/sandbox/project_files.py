"""The facts about a project's files that both the sandbox and the search for secret values use."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from callgate.launch.host.directory_walker import Listing, walk_tree
from callgate.launch.host.workers import Worker
from callgate.launch.sandbox.policy_globs import PolicyGlobs
from callgate.launch.sandbox.tracked_files import TrackedFiles


class ProjectFiles:
    """`variables` are the policy's, `environ` is for git, and `walker` is listing the working directory."""

    def __init__(self, variables: Mapping[str, Any], environ: Mapping[str, str], walker: Worker | None = None) -> None:
        self.variables = variables
        self.environ = environ
        self.globs = PolicyGlobs(variables)
        self.tracked = TrackedFiles(environ)
        self._candidates: dict[str, list[str]] = {}
        self._project_listings: list[Listing] | None = walker.read_result() if walker else None

    def walk_tree(self, root: Path) -> Iterable[Listing]:
        """Returns the listing of each directory under `root`."""
        return self._project_listings if self._project_listings and root == Path.cwd() else walk_tree(str(root))

    def select_candidates(self, listing: Listing) -> list[str]:
        """Returns the names in `listing` that may be secret or protected, by their own name or their directory's."""
        directory, subdirectories, files = listing
        if directory not in self._candidates:
            names = files + subdirectories
            is_parent_candidate = self.globs.select_candidate_names([directory.rpartition("/")[2]])
            self._candidates[directory] = names if is_parent_candidate else self.globs.select_candidate_names(names)
        return self._candidates[directory]
