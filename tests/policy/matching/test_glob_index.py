"""The substring index of the `path` check must never change a result."""

import random
import re
import unicodedata

from wcmatch import glob

from callgate.policy.checks.paths import _build_glob_matcher
from callgate.policy.evaluation.truth import INDETERMINATE, NO, YES

# Each group has spellings that letter case or Unicode normalization may equate.
GROUPS = [
    "i I \u0130 \u0131 I\u0307",
    "k K \u212a",
    "s \u017f",
    "ss \xdf \u1e9e",
    "e \xe9 e\u0301",
    "fi \ufb01",
    "/",
    "a",
]
FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX


def match_without_index(pattern, path, flags=re.NOFLAG):
    return re.match("|".join(glob.translate(pattern, flags=FLAGS)[0]), f"{path}/", flags)


def test_indexed_matcher_agrees_with_plain_regex():
    generator = random.Random(1)
    results = set()
    for _ in range(600):
        groups = [group.split() for group in generator.choices(GROUPS, k=3)]
        name, other_name = ("x" + "".join(map(generator.choice, groups)) + "x" for _ in range(2))
        pattern = generator.choice(["**/{0}", "/d/{0}*", "**/{{b,{0}}}/**", "/*/[xy]{0}"]).format(name)
        path = f"/d/{other_name}"
        normalized = (unicodedata.normalize("NFC", each) for each in (pattern, path))
        expected = INDETERMINATE if match_without_index(*normalized, re.IGNORECASE) else NO
        expected = YES if match_without_index(pattern, path) else expected
        assert _build_glob_matcher([pattern])(path) is expected, (pattern, path)
        results.add(expected)
    assert len(results) == 3
