"""Mounts that another sandbox, or an earlier run, could have tampered with."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from authz.config.sandbox import Sandbox
from authz.policy.model import Profile
from launcher.enforcement import sandbox_for
from launcher.sandbox.support import SandboxError

pytestmark = pytest.mark.usefixtures("bwrap")


def swap_for_link(path, target):
    path.rename(path.with_name("aside"))
    path.symlink_to(target)


@pytest.mark.parametrize("swapped", ["shared/in/deep", "shared/in"])
async def test_a_mount_that_becomes_a_link_after_it_was_checked_stops_the_start(project, swapped):
    for name in ("shared/in/deep/file", "closed/file", "closed/deep/file"):
        project.write(name, name)
    async with project.sandbox("cat", "shared/in/deep/file", read=["shared/in/deep"]) as wrapped:
        swap_for_link(project.folder / swapped, project.folder / "closed")
        done = await asyncio.to_thread(subprocess.run, wrapped.argv, stdin=subprocess.DEVNULL, capture_output=True)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"did not start" in done.stderr


async def test_a_mount_that_bubblewrap_took_from_elsewhere_stops_the_start(project, bwrap, monkeypatch):
    """As when it follows a link that appeared at the last moment."""
    mount = project.write("in/file").parent
    misled = f"""#!/bin/sh
    for word; do shift; [ "$word" = -- ] && set -- "$@" --ro-bind /usr '{mount}'; set -- "$@" "$word"; done
    exec {bwrap} "$@"
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "bwrap").write_text(misled)
        for path in (Path(folder), Path(folder, "bwrap")):
            path.chmod(0o755)
        monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
        with pytest.raises(SandboxError, match="/in' was replaced"):
            await project.run("true", read=["in"])


async def test_a_program_that_another_sandbox_could_write_chooses_no_mount(project):
    tool = project.write("elsewhere/node_modules/tool", "#!/bin/sh\necho mounted")
    tool.chmod(0o755)
    project.write("work/other").with_name("agent").symlink_to(tool)
    assert (await project.run("work/agent", read=["work"])).stdout == "mounted\n"
    project.configure(profiles={"another": {"sandbox": {"write": ["work"]}}})
    with pytest.raises(SandboxError, match="cannot run"):
        await project.run("work/agent", read=["work"])


async def test_code_that_the_launcher_runs_cannot_be_changed_under_a_writable_mount(project):
    source = project.write("work/tools.py", "guard = None")
    project.write("work/notes/a")
    project.open_to_sandbox_user()
    project.configure(servers={"own": {"python": "work/tools.py:guard"}})
    commands = ["touch work/notes/b", "echo evil > work/tools.py", "mkdir work/__pycache__"]
    assert await project.succeeding(*commands, write=["work"]) == commands[:1]
    assert source.read_text() == "guard = None"


@pytest.mark.parametrize("guarding", ["child", "parent"])
async def test_invariant_authority_only_narrows_a_read_only_part_binds_a_sub_agent(project, guarding):
    project.write("work/.git/config")
    project.open_to_sandbox_user()
    line = {"child": Sandbox(write=["work"]), "parent": Sandbox(write=["work"])}
    line[guarding] = Sandbox(write=["work"], read=["./work/.git"])
    merged = sandbox_for((Profile(tools={}, sandbox=each) for each in line.values()), project.config.resolve)
    commands = ["touch work/new", "echo > work/.git/config"]
    assert await project.succeeding(*commands, read=merged.read, write=merged.write) == commands[:1]
