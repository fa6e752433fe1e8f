"""`sandbox.hide`, tried from the inside."""

import subprocess

import pytest
from pydantic import ValidationError

from authz.config.sandbox import Sandbox
from launcher.sandbox.narrowing import narrowest
from tests.support.programs import program

pytestmark = pytest.mark.usefixtures("bwrap")

SECRETS = [".env", "app/.env.local", "app/deep/.ENV", "app/keys/id", "app/[id]/a.pem", "app/real", "../outside/.env"]
OPEN = ["app/main.py", "app/deep/env", "app/keys.txt", "app/b.pem", "../outside/notes"]
GLOBS = ["**/.env*", "alias/keys/**", "app/[id]/*.pem"]


@pytest.mark.parametrize("mode", ["read", "write"])
async def test_hidden_files_cannot_be_read_changed_or_moved_and_the_rest_can(project, mode):
    for name in SECRETS + OPEN:
        project.write(name)
    (project.folder / "alias").symlink_to("app")
    (project.folder / "app/.env").symlink_to("real")
    (project.folder / "app/innocent").symlink_to(".env.local")
    project.open_to_sandbox_user()
    (project.folder.parent / "outside").chmod(0o777)
    (project.folder.parent / "outside/.env").chmod(0o666)
    reads = [f"grep text '{name}'" for name in OPEN]
    writes = ["touch app/new", "mv app/new app/newer", "sed -i s/a/b/ app/main.py"]
    refused = [f"{verb} '{name}'" for name in SECRETS for verb in ("cat", "echo x >", "rm")]
    refused += ["cat app/innocent", "mv app/keys app/aside", "mv app/deep app/aside", "umount app/real"]
    refused += ["ln app/.env.local app/copy && grep text app/copy"]
    worked = await project.succeeding(*reads, *writes, *refused, hide=GLOBS, **{mode: [".", "../outside"]})
    assert worked == reads + (writes if mode == "write" else [])
    assert {(project.folder / name).read_text() for name in SECRETS} == {"text"}


async def test_invariant_authority_only_narrows_what_any_ancestor_hides_is_hidden_even_if_it_is_mounted(project):
    for name in ("work/a", "work/b", "work/c", "work/keys/id", "token"):
        project.write(name)
    project.open_to_sandbox_user()
    mounts = {"write": ["work"], "read": ["work/keys/id", "token"]}
    line = [Sandbox(hide=["work/a"], **mounts), Sandbox(hide=["work/b", "work/keys/", "token"], **mounts)]
    merged = narrowest(line, project.config.resolve)
    commands = [f"cat {name}" for name in ("work/c", "work/a", "work/b", "work/keys/id", "token")]
    assert await project.succeeding(*commands, **merged.model_dump()) == commands[:1]


async def test_a_glob_that_misses_every_mount_is_named(project, caplog):
    project.write("work/.env")
    await project.run("true", read=["work"], hide=[".env", "work/*.pem"])
    assert ['".env"' in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize("glob", ["!keep", "*.{pem,key}", "a\\b", "**.pem", "*/../a", ""])
def test_a_glob_that_would_hide_nothing_is_refused(glob):
    with pytest.raises(ValidationError):
        Sandbox(hide=[glob])


async def test_an_exception_leaves_open_only_the_file_that_it_names(project):
    hidden = [".env", ".ENV.example", "a/.env.example/key", "b/.env"]
    for name in (".env.example", "c/.env.example", *hidden):
        project.write(f"work/{name}")
    (project.folder / "work/b/.env.sample").symlink_to(".env")
    project.open_to_sandbox_user()
    commands = [f"cat work/{name}" for name in (".env.example", "c/.env.example", "b/.env.sample", *hidden)]
    hide = ["!**/.env.example", "**/.env*", "!work/b/.env.sample"]
    assert await project.succeeding(*commands, write=["work"], hide=hide) == commands[:2]


def test_invariant_authority_only_narrows_no_exception_lifts_what_an_ancestor_hides(project):
    child, parent = Sandbox(hide=["*.key", "!.env", "!.env.example"]), Sandbox(hide=[".env*", "!.env.example"])
    merged = narrowest([child, Sandbox(), parent], project.config.resolve)
    assert set(merged.hide) == {"*.key", ".env*", "!.env.example"}


async def test_a_hidden_file_that_git_tracks_is_named_and_an_exception_makes_git_work(project, caplog):
    for name in (".env", ".env.example"):
        project.write(f"work/{name}")
    for arguments in (["init", "-q"], ["add", ".env.example"]):
        subprocess.run([program("git"), *arguments], cwd=project.folder / "work", check=True)
    project.open_to_sandbox_user()
    add = "git -C work add --renormalize ."
    assert await project.succeeding(add, write=["work"], hide=["**/.env*", "!**/.env.example"]) == [add]
    assert not caplog.records
    assert await project.succeeding(add, write=["work"], hide=["**/.env*"]) == []
    assert ['.env.example", so' in record.message for record in caplog.records] == [True]
