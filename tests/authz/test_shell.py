"""The `shell` constraint, and its reading of a command line against real shells."""

import os
import shutil
import subprocess
from random import Random

import pytest

from authz.policy.policy import UnsoundPolicy
from authz.policy.shell import words_of
from tests.authz.deciding import policy_of, verdict_of

FORMS = """args: {a: {shell: [
    {run: git status}, {run: git diff}, {run: git log, flags: [--oneline, "--max-count=*", "-<number>"]},
    {run: pytest, flags: [-q, "-k *", "--"], operands: [{path: ["tests/**"]}, {max_items: 2}]},
    {run: git commit, flags: [-m], operands: any}]}}"""
# No piece names a program or an absolute path, so a line that the reader wrongly took could do no harm.
PIECES = [*"ab  \t\n'''\"\"\"\\\\$`;&|<>()*?[]{},~^#!=:%@+-.\r\x01é\xa0\u2028", "$V", "${V}", "{a,b}", "a=~", "''"]


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        " 'git'\tst\"at\"us ",
        "git log --max-count=3 --oneline",
        "pytest -q 'tests/a b.py'",
        "git commit -m 'a; $b'",
        "git status\n",
        "git log -5",
        "pytest -k 'add or sub' ./tests tests/",
    ],
)
def test_a_command_of_a_listed_form_passes(command):
    assert verdict_of(policy_of(FORMS), {"a": command}).reason == "allowed"


@pytest.mark.parametrize(
    "command",
    [
        *("git diff --no-index /dev/null .env", "git log --output=README.md", "git log main", "git -C x status"),
        *("git status\nid", "git status && id", "git status >a", "git status #", "A=1 git status", "'git status'", ""),
        *("pytest tests/../a", "pytest tests/*", "pytest tests/a tests/b tests/c", "pytest -qx", "pytest -- -x"),
        *(
            "git log -5p",
            "git diff -5",
            "pytest -k -x",
            "pytest -k a b",
            "pytest '-k *' a",
            "pytest -k=a b",
            "pytest /",
        ),
        *("pytest -k @a", "pytest -- -k a", "pytest tests/a -k b"),
        *("pytest .//tests", "pytest ./../tests", "git status\\\n"),
        *('git commit -m "$(id)"', "git commit -m ~", "git commit '--amend'", "git commit -m 'a", "git\xa0status"),
    ],
)
def test_any_other_command_is_denied(command):
    assert verdict_of(policy_of(FORMS), {"a": command}).reason == "argument_not_allowed"


@pytest.mark.parametrize(
    ("command", "hint"),
    [("git log --oneline -p", "Word 4 is a flag"), ("pytest -q src", "Word 3 is an operand"), ("git diff a", "Word 3")],
)
def test_a_denial_says_which_word_is_at_fault(command, hint):
    assert hint in verdict_of(policy_of(FORMS), {"a": command}).cause


@pytest.mark.parametrize(
    ("argv", "effect"),
    [
        *((argv, "allow") for argv in (["git", "status"], ["pytest", "-q", "tests/a"], ["git", "commit", "-m", "a b"])),
        *((argv, "deny") for argv in ([], ["git status"], "git status", ["pytest", "pytest"], ["git", "status", 1])),
        *((["git", "commit", word], "deny") for word in ("|", ">", "a;b", "$V", "*", "~", "", ["a"], " --amend")),
    ],
)
def test_a_command_may_be_a_list_of_words(argv, effect):
    assert verdict_of(policy_of(FORMS.replace("shell", "argv")), {"a": argv}).effect == effect


@pytest.mark.parametrize(
    "form", ["run: a | b", "run: A=1 b", "run: time a", "run: a, flags: [q]", "run: a, flags: ['-n 5']"]
)
def test_a_form_that_could_never_match_is_an_error(form):
    with pytest.raises(UnsoundPolicy):
        policy_of(f"args: {{a: {{shell: [{{{form}}}]}}}}")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no POSIX shell.")
@pytest.mark.parametrize("shell", [name for name in ("sh", "bash", "zsh") if name == "sh" or shutil.which(name)])
def test_whatever_is_allowed_a_real_shell_runs_as_exactly_the_words_that_were_checked(shell, tmp_path):
    random, policy = Random(18), policy_of("args: {a: {shell: [{run: show, operands: any}]}}")
    lines = {"show " + "".join(random.choices(PIECES, k=random.randint(1, 9))) for _ in range(60_000)}
    allowed = sorted(line for line in lines if words_of(line) and verdict_of(policy, {"a": line}).effect == "allow")
    assert len(allowed) > 1000
    for name in "ab":
        (tmp_path / name).touch()  # So that a wildcard would match something.
    script = "show() { for word do printf '%s\\0' \"$word\"; done; printf '\\0\\2'; }\n" + "\n".join(allowed) + "\n"
    environment = {"V": "expanded", "HOME": "expanded", "PATH": str(tmp_path), "LC_ALL": "C.UTF-8"}
    ran = subprocess.run(
        [shutil.which(shell)], input=script.encode(), cwd=tmp_path, env=environment, capture_output=True
    )
    got = [output.split("\0")[:-1] for output in ran.stdout.decode().split("\0\2")[:-1]]
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert dict(zip(allowed, got, strict=True)) == {line: words_of(line)[1:] for line in allowed}
