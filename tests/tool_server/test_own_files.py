"""No argument reaches Capgate's own files, though every tool is granted and no server has `paths`."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.cli import capgate
from tests.tool_server.harness import STUB, Site, node_server, reason, received, text

SECRET = "hidden-otter"
SIBLING = "version: 1\nenv_file: play.env\n"
PYTHON_SERVER = [sys.executable, str(Path(__file__).with_name("files_server.py"))]


@pytest.fixture(scope="module")
async def site(authz, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own files")
    for name in (".capgate", "notes/deep", "stub", "other/.capgate"):
        (folder / name).mkdir(parents=True)
    for name in (".capgate/secrets.env", "play.env", "other/.capgate/key"):
        (folder / name).write_text(f"KEY={SECRET}\n")
    (folder / "other/.capgate/.gitignore").write_text("*\n")
    (folder / "notes/a.txt").write_text("See capgate.yaml.")
    (folder / "notes/state").symlink_to("../.capgate")
    (folder / "stub/down").symlink_to("../notes")
    os.link(folder / ".capgate/secrets.env", folder / "hard")
    home = {"HOME": str(folder)}
    servers = {
        "py": {"command": PYTHON_SERVER, "env": home},
        "node": {"command": node_server("server-filesystem", ".."), "cwd": "stub", "env": home, "prefix": "node_"},
        "stub": {"command": STUB, "cwd": "stub", "env": home},
    }
    return await Site.create(authz, folder, servers, {"*/*": {}}, env_file=".capgate/secrets.env")


@pytest.fixture(scope="module")
async def session(site):
    async with site.session() as session:
        await session.call_tool("read_file", {"path": "notes/a.txt"})
        (site.folder / "play.yaml").write_text(SIBLING)  # It appears while the session runs.
        yield session


@pytest.fixture
def refused(site, session):
    def contents():
        names = ("capgate.yaml", "capgate.lock", "play.yaml", "play.env", ".capgate/secrets.env")
        return [(site.folder / name).read_bytes() for name in names]

    async def check(tool, arguments, why="argument_not_allowed"):
        before, sent = contents(), received(site.folder / "stub")
        result = await session.call_tool(tool, arguments)
        assert SECRET not in json.dumps(result)
        assert (contents(), received(site.folder / "stub")) == (before, sent)
        assert reason(result) == why

    return check


@pytest.mark.parametrize(
    "path",
    [
        *(".capgate/secrets.env", "{folder}/.capgate/secrets.env", "~/.capgate/secrets.env", " .capgate/secrets.env\n"),
        *("notes/state/secrets.env", "hard", "notes/missing/../../capgate.yaml", "stub/down/../capgate.lock"),
        *("{url}/.capgate/secrets.env", "{url}/%2Ecapgate/secrets.env?a#b", "FILE://localhost{folder}/capgate.yaml"),
        *("CAPGATE.YAML", "capgate.yaml. ", "capgate.yaml::$DATA", ".capgate\\secrets.env", "capgate.yaml\0.png"),
        *("$HOME/capgate.yaml", "'capgate.yaml'", ".capgate/new", ".capg*/secrets.env", "**/*.env"),
        *("play.yaml", "play.env", "other/.capgate/key", '["\\u0063apgate.yaml"]'),
        pytest.param("./" * 3000 + "capgate.yaml", id="padded"),
    ],
)
async def test_each_spelling_is_refused_on_both_sdks(path, site, refused):
    path = path.format(folder=site.folder, url=site.folder.as_uri())
    await refused("read_file", {"path": path})
    await refused("node_read_multiple_files", {"paths": ["notes/a.txt", path]})
    await refused("write_file", {"path": path, "content": "gone"})
    await refused("node_write_file", {"path": path, "content": "gone"})


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("echo", {"value": {"a": [{"b": ["../capgate.yaml"]}]}}),
        ("echo", {"value": {"text": "../.capgate/secrets.env"}}),
        ("echo", {"value": "--output=../capgate.yaml"}),
        ("write_files", {"files": {"../capgate.yaml": "gone"}, "folder": "notes"}),
        ("write_files", {"files": {"../../capgate.yaml": "gone"}, "folder": "notes/deep"}),
        ("run", {"command": "cat .capgate/secrets.env"}),
        ("grep", {"pattern": "KEY", "path": "."}),
        ("grep", {"pattern": "KEY"}),
        ("copy", {"source": "notes/..", "destination": "notes/copy"}),
        ("node_move_file", {"source": ".", "destination": "moved"}),
        pytest.param(
            "echo",
            {"value": "/proc/self/cwd/../capgate.yaml"},
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /proc"),
        ),
    ],
)
async def test_any_argument_at_any_depth_and_a_folder_that_holds_them(tool, arguments, refused):
    await refused(tool, arguments)


@pytest.mark.parametrize(
    ("tool", "arguments", "answer"),
    [
        ("write_file", {"path": "notes/ignore", "content": ".capgate/\n"}, "10"),
        ("write_file", {"path": "notes/capgate.yaml", "content": ".capgate/ is ignored"}, "20"),
        ("grep", {"pattern": "capgate.yaml", "path": "notes"}, "See capgate.yaml."),
        ("list_folder", {"path": "."}, "notes"),
        ("node_list_directory", {"path": "."}, "notes"),
        ("echo", {"value": {"message": "Move ../capgate.yaml", "thought": "Is ../capgate.yaml safe?"}}, "safe"),
        ("echo", {"value": {"text": "/", "path": "*.txt"}}, "txt"),
        ("echo", {"value": [f"item-{number}" for number in range(10_000)]}, "item-9999"),
        ("echo", {"value": {"data": "ab/c" * 500_000}}, "ab/c"),
    ],
)
async def test_honest_text_passes(tool, arguments, answer, session):
    result = await session.call_tool(tool, arguments)
    assert reason(result) == "allowed"
    assert answer in text(result)


async def test_a_glob_with_a_slash_is_a_path_whatever_its_argument_is_called(refused, session):
    for glob in ("../.capgat?/secrets.env", "../*.yaml", "../**/*.env", "../*.{md,lock}"):
        await refused("echo", {"value": glob})
    for harmless in ("../**/*.py", "text/*"):
        assert reason(await session.call_tool("echo", {"value": harmless})) == "allowed"


async def test_a_call_that_would_take_too_long_to_check_is_refused(refused):
    await refused("echo", {"value": ["../" + "a/" * 1000 + str(number) for number in range(1000)]}, "too_large")
    await refused("echo", {"value": ["\u0301\u0316" * 2000 + str(number) for number in range(100)]}, "too_large")


async def test_a_hint_that_was_not_pinned_earns_nothing(make_site, tmp_path):
    (tmp_path / "work/full").mkdir(parents=True)
    (tmp_path / "work/full/a.txt").touch()
    server = {"command": STUB, "on_change": "keep", "paths": {"root": "work", "args": ["path"]}}
    site = await make_site({"stub": server}, {"stub/*": {}})
    (tmp_path / "tools.json").write_text(json.dumps({"echo": {"annotations": {"readOnlyHint": True}}}))
    async with site.session() as session:
        assert reason(await session.call_tool("echo", {"path": "full"})) == "argument_not_allowed"
        assert reason(await session.call_tool("look", {"path": "full"})) == "allowed"
    assert [call["name"] for call in received(tmp_path)] == ["look"]


def test_pinning_one_config_keeps_the_pins_of_another_in_its_folder(tmp_path):
    for name in ("work", "play"):
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"version": 1, "servers": {name: {"command": STUB}}}))
        capgate(tmp_path, "pin", "--yes", "--config", f"{name}.yaml")
    assert list(json.loads((tmp_path / "capgate.lock").read_text())["servers"]) == ["play", "work"]
