"""The location of the repository, so that no test depends on its own depth in the directory tree."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
