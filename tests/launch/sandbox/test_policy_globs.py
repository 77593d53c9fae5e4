import pytest

from callgate.launch.sandbox.policy_globs import PolicyGlobs


@pytest.mark.parametrize(
    ("pattern", "matching_name", "other_name"),
    [
        ("**/.env", ".env", "a.env"),
        ("**/*.pem", ".pem", "a.pem.txt"),
        ("**/.env.*.local", ".env.test.local", ".env.test"),
        ("**/*secret*", "my-secret.txt", "public.txt"),
        ("**/key?.txt", "key1.txt", "key.txt"),
        ("**/[ab]key", "bkey", "ckey"),
        ("**/my key", "my key", "my key2"),
        ("**/.{ssh,aws}/**", ".aws", "aws"),
        ("**/.claude/*", ".claude", "settings.json"),
    ],
)
def test_candidate_filter_accepts_only_names_that_match_the_glob(pattern, matching_name, other_name):
    globs = PolicyGlobs({"secret_paths": [pattern]})
    assert globs.select_candidate_names([matching_name, other_name]) == [matching_name]


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("**/.env", "/a/.env"),
        ("**/[abcdefgh]k", "/a/bk"),
        ("**/[]abcdefgh]k", "/a/]k"),
        ("**/[[:alpha:]]k", "/a/bk"),
        ("**/a?cd*", "/abcde"),
        ("**/*", "/é"),
    ],
)
def test_secret_matcher_accepts_path_whatever_the_literal_text_of_the_glob(pattern, path):
    assert PolicyGlobs({"secret_paths": [pattern]}).is_secret(path)
    assert not PolicyGlobs({"secret_paths": [pattern], "secret_templates": [pattern]}).is_secret(path)
