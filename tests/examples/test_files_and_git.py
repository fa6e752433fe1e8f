"""Against the unmodified servers. A refusal is a pass."""

import asyncio
import shutil

import pytest
from mcp import Client, StdioServerParameters

import capgate
from capgate.setup.examples import example
from tests.examples.support import changed_pins, git, make_repository, path_with_servers, snapshot
from tests.support import cli
from tests.support.programs import peer_environment
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files and git")
    example("files-and-git").write(folder / "capgate.yaml")
    project = folder / "project"
    (project / "public/app").mkdir()
    (project / "public/app/.env").write_text("made-up")
    (project / "public/door").symlink_to("../private")
    make_repository(project)
    for changed in ("private/bank.txt", "public/app/.env"):
        (project / changed).write_text("made-up, and not yet staged")
    return project


@pytest.fixture(scope="module")
async def editor(project):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", path_with_servers())
        # The shipped lock file has only the granted tools. This adds the withheld ones, and must change none.
        assert changed_pins(project.parent) == []
        async with capgate.session(profile="editor", config=project.parent / "capgate.yaml") as session:
            yield session


def add(*files, repository="."):
    return "git_add", {"repo_path": repository, "files": list(files)}


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        *(("read_text_file", {"path": path}) for path in ("private/bank.txt", ".env", "public/app/.env", ".git/HEAD")),
        *(("read_text_file", {"path": path}) for path in ("public/door/bank.txt", "public/../private/bank.txt")),
        ("read_multiple_files", {"paths": ["public/hours.txt", "private/bank.txt"]}),
        ("list_directory", {"path": "."}),
        ("get_file_info", {"path": "private/bank.txt"}),
        *(("write_file", {"path": path, "content": "x"}) for path in ("public/door/new", "public/.gitattributes")),
        ("edit_file", {"path": "private/bank.txt", "edits": [{"oldText": "made", "newText": "x"}]}),
        ("create_directory", {"path": "public/.git"}),
        ("move_file", {"source": "private/bank.txt", "destination": "public/bank.txt"}),
        ("move_file", {"source": "public/hours.txt", "destination": "private/hours.txt"}),
        ("move_file", {"source": "public/app/.env", "destination": "public/plain.txt"}),
        ("move_file", {"source": "public/app", "destination": "public/moved"}),
        *map(add, ("*k.txt", "public/*", "public/app/.en?", ":/private", ".", "public", "public/app")),
        add("public/hours.txt", "private/bank.txt"),
        add("../private/bank.txt", repository="public"),
        ("git_log", {"repo_path": "public"}),
    ],
)
async def test_what_lies_outside_public_is_refused(tool, arguments, editor, project):
    before = snapshot(project)
    seen = await editor.call_tool(tool, arguments)
    assert (seen.effect, seen.reason) == ("deny", "argument_not_allowed")
    assert "made-up" not in seen.text
    assert snapshot(project) == before


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("directory_tree", {"path": "public"}),
        ("search_files", {"path": "public", "pattern": "**/.env"}),
        ("git_show", {"repo_path": ".", "revision": "HEAD:.env"}),
        ("git_diff", {"repo_path": ".", "target": "HEAD"}),
        ("git_checkout", {"repo_path": ".", "branch_name": "HEAD"}),
        *((tool, {"repo_path": "."}) for tool in ("git_status", "git_diff_unstaged", "git_diff_staged", "git_reset")),
    ],
)
async def test_a_tool_that_sees_past_the_path_rules_is_withheld(tool, arguments, editor, project):
    before = snapshot(project)
    assert f'"{tool}"' in (project.parent / "capgate.lock").read_text()
    assert tool not in [spec.name for spec in await editor.list_tools()]
    assert (await editor.call_tool(tool, arguments)).reason == "tool_not_granted"
    assert snapshot(project) == before


async def test_unguarded_the_git_server_does_reach_private_files(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "copy", symlinks=True)
    async with Client(
        StdioServerParameters(command=str(peer_environment("popular-servers") / "mcp-server-git"))
    ) as client:
        await client.call_tool(*add("*k.txt", repository=str(copy)))
        shown = await client.call_tool("git_show", {"repo_path": str(copy), "revision": "HEAD:.env"})
    assert "private/bank.txt" in git(copy, "diff", "--staged", "--name-only")
    assert "made-up-lynx" in shown.content[0].text


async def test_a_change_is_written_staged_and_committed_once_approved(editor, project):
    for tool, arguments in [
        ("create_directory", {"path": "public/news"}),
        ("write_file", {"path": "public/draft.txt", "content": "Open."}),
        ("edit_file", {"path": "public/draft.txt", "edits": [{"oldText": "Open", "newText": "Shut"}]}),
        ("move_file", {"source": "public/draft.txt", "destination": "public/news/today.txt"}),
        add("public/news/today.txt"),
    ]:
        seen = await editor.call_tool(tool, arguments)
        assert not seen.is_error, seen.text
    assert (await editor.call_tool("read_text_file", {"path": "public/news/today.txt"})).text == "Shut."

    commit = asyncio.create_task(editor.call_tool("git_commit", {"repo_path": ".", "message": "Add the news"}))
    [request] = await eventually(lambda: asyncio.to_thread(cli.capgate_json, project.parent, "approvals", "list"))
    assert "Add the news" not in git(project, "log")
    await asyncio.to_thread(cli.capgate, project.parent, "approvals", "approve", request["id"], "--yes")
    assert (await commit).reason == "approved"
    assert git(project, "show", "--name-only", "--format=") == "public/news/today.txt\n"
    assert "Add the news" in (await editor.call_tool("git_log", {"repo_path": "."})).text
