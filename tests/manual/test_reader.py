"""The reader fails on a page that is wrong."""

from contextlib import closing

import pytest

from tests.manual.pages import steps
from tests.manual.reader import Reader


def follow(markdown, home):
    with closing(Reader(steps(markdown), home)) as reader:
        reader.finish()


def test_steps_build_on_each_other(tmp_path):
    saved = "```yaml\n# a.yaml\nkey: value\n```"
    follow(f"```sh\nmkdir work && cd work\n```\n{saved}\n```console\n$ tee b < a.yaml\nkey: ...\n```", tmp_path)
    assert "key: value" in (tmp_path / "work/b").read_text()


def test_a_sample_id_stands_for_the_one_that_was_printed(tmp_path):
    sample, real = f"s-{'a' * 24}", f"s-{'b' * 24}"
    follow(f"```console\n$ echo id {real}\nid {sample}\n$ export NAME=seen\n$ echo {sample} > $NAME\n```", tmp_path)
    assert (tmp_path / "seen").read_text().strip() == real


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("sh", "true\nfalse", "exit 1"),
        ("sh", "false | cat", "exit 1"),
        ("sh", "cd nowhere && true", "exit 1"),
        ("console", "$ echo allow\ndeny", "the page shows 'deny'"),
        ("console", "$ seq 2\n2\n1", "the page shows '1'"),
        ("python", "session.call_tool()", "NameError"),
    ],
)
def test_a_wrong_page_fails(tmp_path, language, text, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(f"```{language}\n{text}\n```", tmp_path)
