"""A user's files that are named like Capgate's packages, or like modules that its processes import."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, os, capgate

async def main():
    os.chdir(os.environ["WORKING_FOLDER"])
    async with capgate.session(profile="support", principal="alice", tickets=["T-100"]) as session:
        print((await session.call_tool("read_ticket", {"ticket_id": "T-100"})).effect)

asyncio.run(main())
"""
TRAP = "open(__file__ + '.ran', 'w').close()\n"


def python(*arguments, cwd, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("theirs", ["launcher.py", "authz.py", "tool_server.py", "authz/__init__.py"])
@pytest.mark.parametrize("command", [["agent.py"], ["-m", "capgate", "--help"]], ids=["script", "module"])
def test_a_file_that_hides_one_of_our_packages_is_named_and_not_run(tmp_path, theirs, command):
    (tmp_path / "agent.py").write_text(SCRIPT)
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text(TRAP)

    done = python(*command, cwd=tmp_path, WORKING_FOLDER=tmp_path)

    assert done.returncode == 1
    assert f"{tmp_path / theirs.partition('/')[0]} hides Capgate's own package" in done.stderr
    assert "Rename it" in done.stderr and list(tmp_path.rglob("*.ran")) == []


def test_no_child_process_imports_from_the_working_folder(tmp_path):
    for name in ("scripts", "work"):
        (tmp_path / name).mkdir()
    (tmp_path / "scripts/agent.py").write_text(SCRIPT)
    assert python("-m", "capgate", "init", "--example", "desk", cwd=tmp_path / "work").returncode == 0
    for name in ("launcher", "authz", "json", "sitecustomize"):
        (tmp_path / f"work/{name}.py").write_text(TRAP)

    # `export PYTHONPATH=$PYTHONPATH:/x` leaves such an empty entry, which stands for the working folder.
    done = python("agent.py", cwd=tmp_path / "scripts", WORKING_FOLDER=tmp_path / "work", PYTHONPATH=f"{os.pathsep}/x")

    assert (done.stdout, list(tmp_path.rglob("*.ran"))) == ("allow\n", []), done.stderr
