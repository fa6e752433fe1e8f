"""On Windows, cmd.exe reads the arguments of a batch file. What it would act on is refused."""

import pytest

from authz.system.platform import check_command

NPX = "C:\\Program Files (x86)\\nodejs\\npx.cmd"


@pytest.mark.parametrize("program", [NPX, "run.BAT", "run.cmd. ", "run.cmd::$DATA"])
@pytest.mark.parametrize("argument", ["a&b", "a | b", "a>b", "a<b", "%PATH%", "!x!", "a^b", 'a"b', "a\nb", "a)"])
def test_an_argument_that_cmd_would_act_on_is_refused_by_its_position(program, argument):
    with pytest.raises(OSError, match=r"batch file.* argument 2\. Start the program") as raised:
        check_command([program, "-y", f"hunter2{argument}"], windows=True)
    assert "hunter2" not in str(raised.value)


def test_so_is_such_a_path():
    with pytest.raises(OSError, match="'&' in its path"):
        check_command(["C:\\R&D\\run.cmd"], windows=True)


@pytest.mark.parametrize(
    ("argv", "windows"),
    [
        ([NPX, "-y", "@scope/server@1.2", "--root=C:\\My files (old)", "https://a.example/?b=c", ""], True),
        (["node.exe", "run.cmd", "a&b"], True),
        (["run.cmd", "a&b"], False),
    ],
)
def test_other_commands_pass(argv, windows):
    assert check_command(argv, windows) is None
