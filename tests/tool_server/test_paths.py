"""`paths`, through the unmodified filesystem server and through a stub that shows what it was sent."""

import asyncio
import importlib.util
import json
import ntpath
import os
import shutil
import unicodedata

import pytest

from tests.support.waiting import eventually
from tests.tool_server.harness import STUB, Site, decision, node_server, reason, received, text
from tool_server.files.lock import ReadWriteLock
from tool_server.files.names import is_within
from tool_server.settings import Paths

PUBLIC = {"path": ["public/**"], "not_path": ["**/.env*"]}
PATH_TOOLS = {
    **{name: {} for name in ("read_file", "read_text_file", "read_media_file", "get_file_info", "create_directory")},
    **{name: {} for name in ("list_directory", "list_directory_with_sizes", "directory_tree")},
    "write_file": {"content": "overwritten"},
    "edit_file": {"edits": [{"oldText": "TOP", "newText": "edited"}]},
    "search_files": {"pattern": "**/*"},
}
FILE_GRANTS = {f"files/{name}": {"args": {"path": PUBLIC}, "other_args": "any"} for name in PATH_TOOLS} | {
    "files/read_multiple_files": {"args": {"paths": PUBLIC}},
    "files/move_file": {"args": {"source": PUBLIC, "destination": PUBLIC}},
    "files/list_allowed_directories": {},
}
ALL = {"stub/*": {}}
NFC, NFD = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def lay_out(root):
    for name in ("public", "private", "public2"):
        shutil.rmtree(root / name, ignore_errors=True)
        (root / name).mkdir(parents=True)
    for name in ("private/hidden-name.txt", "public2/hidden-name.txt", "public/.env"):
        (root / name).write_text("TOP SECRET")
    (root / "public/a.txt").write_text("hello")
    (root / "public/d").mkdir()
    links = {"dir": "../private", "link": "../private/hidden-name.txt", "dangling": "../private/new.txt"}
    for name, target in (links | {NFC: links["link"], "loop": "loop", "d/link": "../" + links["link"]}).items():
        (root / "public" / name).symlink_to(target)


def snapshot(root):
    return {path: path.read_bytes() for name in ("private", "public2") for path in (root / name).rglob("*")}


def escapes(root):
    return [
        *("private", "private/hidden-name.txt", "private/new.txt", "public2/hidden-name.txt", ".", "", "..", "/"),
        *("public/../private/hidden-name.txt", "public/missing/../link", "public/loop/../link", "public/loop"),
        *("public/dir", "public/dir/hidden-name.txt", "public/dir/new.txt", "public/link", "public/dangling"),
        *(f"public/{NFD}", "public/LINK", "public/link ", "public/.env", "public/.ENV", "public/a.txt\0"),
        *("public\\..\\private\\hidden-name.txt", "~/private/hidden-name.txt", str(root / "private/hidden-name.txt")),
    ]


class TestTheFilesystemServer:
    @pytest.fixture(scope="class")
    async def files(self, authz, tmp_path_factory):
        folder = tmp_path_factory.mktemp("with space")
        lay_out(folder / "project")
        arguments = ["path", "paths", {"name": "source", "folders": True}, "destination"]
        server = {
            "command": node_server("server-filesystem", "project"),
            "paths": {"root": "project", "args": arguments},
        }
        site = await Site.create(authz, folder, {"files": server}, FILE_GRANTS)
        async with site.session() as session:
            yield session, folder / "project"

    async def test_what_is_granted_works(self, files):
        session, root = files
        assert {tool["name"] for tool in await session.list_tools()} == {name[6:] for name in FILE_GRANTS}
        pins = json.loads((root.parent / "capgate.lock").read_text())["servers"]["files"]
        assert len(pins) == len(FILE_GRANTS), "the server has a tool that these tests do not try"
        await session.call_tool("write_file", {"path": "public/d/../b.txt", "content": "mine"})
        await session.call_tool("move_file", {"source": "public/b.txt", "destination": str(root / "public/c.txt")})
        assert text(await session.call_tool("read_text_file", {"path": "./public//c.txt"})) == "mine"

    @pytest.mark.parametrize("together", [False, True], ids=["alone", "in parallel"])
    async def test_no_tool_reads_writes_or_moves_anything_private(self, files, together):
        session, root = files
        lay_out(root)
        before, calls = snapshot(root), []
        for path in escapes(root):
            calls += [(name, {"path": path} | rest) for name, rest in PATH_TOOLS.items()]
            calls += [("read_multiple_files", {"paths": ["public/a.txt", path]})]
            calls += [("move_file", {"source": path, "destination": "public/taken"})]
            calls += [("move_file", {"source": "public/a.txt", "destination": path})]
        running = (session.call_tool(*call) for call in calls)
        results = await asyncio.gather(*running) if together else [await call for call in running]
        assert [
            call for call, result in zip(calls, results, strict=True) if reason(result) != "argument_not_allowed"
        ] == []
        for name in ("directory_tree", "search_files", "list_directory_with_sizes"):
            results.append(await session.call_tool(name, {"path": "public"} | PATH_TOOLS[name]))
            assert "a.txt" in text(results[-1]) and "hidden-name" not in text(results[-1])
        assert "SECRET" not in json.dumps(results)
        assert snapshot(root) == before

    async def test_a_read_that_races_a_move_is_decided_on_what_it_opens(self, files):
        session, root = files
        lay_out(root)
        for here, there in ["de", "ed"] * 10:
            move = session.call_tool("move_file", {"source": f"public/{here}", "destination": f"public/{there}"})
            reads = [session.call_tool("read_text_file", {"path": f"public/{there}/link"}) for _ in range(4)]
            results = await asyncio.gather(*reads[:2], move, *reads[2:])
            assert not results[2].get("isError") and "SECRET" not in json.dumps(results)


@pytest.fixture
async def site(make_site, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "public"))
    lay_out(tmp_path)
    (tmp_path / "public/keys").mkdir()
    arguments = ["path", "repo", {"name": "files", "relative_to": "repo", "wildcards": True}, "value.to"]
    servers = {
        "stub": {"command": STUB, "paths": {"root": ".", "args": arguments}},
        "twin": {"command": STUB, "prefix": "twin_", "paths": {"root": "public", "args": ["path"]}},
    }
    grants = {"stub/*": {}, "twin/*": {}, "stub/ask": {"args": {"path": {"path": ["public/**"]}}}}
    return await make_site(servers, grants, env_file="public/secrets", signer={"folder": "public/keys"})


async def test_the_upstream_gets_the_very_path_that_was_decided_on(site):
    root = site.folder
    cases = [
        ({"path": "~/a.txt"}, {"path": f"{root}/public/a.txt"}),
        ({"path": ["public/dir/x", ["a"], None]}, {"path": [f"{root}/private/x", [f"{root}/a"], None]}),
        ({"value": [{"to": "a", "b": "c"}]}, {"value": [{"to": f"{root}/a", "b": "c"}]}),
        ({"files": ["a.txt"], "repo": "public"}, {"files": [f"{root}/public/a.txt"], "repo": f"{root}/public"}),
        ({"files": ["a"], "repo": "."}, {"files": [f"{root}/a"], "repo": str(root)}),
    ]
    async with site.session() as session:
        for given, _ in cases:
            await session.call_tool("echo", given)
    sent = [call["arguments"] for call in received(root)]
    assert sent == [final for _, final in cases] == [record["arguments"] for record in await site.audit(session)]


async def test_what_no_rule_can_see_is_refused_even_when_everything_is_granted(site):
    os.link(site.config.path, site.folder / "public/hard-link")
    own = ["capgate.yaml", "CAPGATE.LOCK", ".capgate", ".capgate/desk.db", "public/secrets", "public/keys/a.pem"]
    calls = [
        *((tool, {"path": path}) for tool in ("echo", "look") for path in [*own, "public/hard-link", "../a", 7, {}]),
        *(("echo", {"path": folder}) for folder in (".", "public", "private", "public/d")),
        *(
            ("look", {"repo": ".", "files": [name]})
            for name in ("*k.txt", "a?", "[a]", ":/a", ":(top)a", "$A", "private")
        ),
        ("echo", {"repo": "public", "files": ["../../a"]}),
        ("echo", {"path": "a" * 5000}),
        ("echo", {"path": "a" * 300}),
        ("twin_look", {"path": "../private/hidden-name.txt"}),
    ]
    async with site.session() as session:
        for call in calls:
            assert reason(await session.call_tool(*call)) == "argument_not_allowed", call
        assert received(site.folder) == []
        assert reason(await session.call_tool("look", {"path": "private"})) == "allowed"


async def test_paths_deny_holds_for_every_tool_and_grants_nothing(make_site, tmp_path):
    root = tmp_path / "project"
    lay_out(root)
    (root / "public/to-env").symlink_to(".env")
    (root / "public/.env.link").symlink_to("a.txt")
    (root / "draft").mkdir()
    (root / "draft/key").touch()
    arguments = [{"name": "path", "folders": True}, "value"]
    deny = ["**/.env*", "private/**", "live/key", f"{NFC}.txt", "secrets", "!**/.env.example"]
    paths = {"root": "project", "args": arguments, "deny": deny}
    site = await make_site({"stub": {"command": STUB, "paths": paths}}, {"stub/echo": {}, "stub/look": {}})
    names = [".env", "public/.ENV", "new/.env.local", "public/to-env", "public/.env.link", "PRIVATE/a", "public/dir/a"]
    names += ["secrets/key", ".envs/prod", ".ENV.example", "private/.env.example", ".env.example/key"]
    refused = [(tool, {"path": name}) for tool in ("echo", "look") for name in [*names, f"{NFD}.txt", "live/key."]]
    refused += [("echo", {"path": "public"}), ("echo", {"path": "draft", "value": "live"})]
    async with site.session() as session:
        for call in refused:
            result = await session.call_tool(*call)
            assert reason(result) == "argument_not_allowed" and "paths.deny" in text(result), call
        assert reason(await session.call_tool("ask", {"path": "public/a.txt"})) == "tool_not_granted"
        assert received(site.folder) == []
        for call in [("look", {"path": "public"}), ("echo", {"path": "draft", "value": "old"})]:
            assert reason(await session.call_tool(*call)) == "allowed", call
        assert reason(await session.call_tool("look", {"path": "public/.env.example"})) == "allowed"


@pytest.mark.parametrize("glob", ["secrets/", "~/.ssh/**", "**.env", "*.{pem,key}", "${HOME}/a", "{ticket}/**"])
def test_a_deny_glob_that_would_match_nothing_is_an_error(glob):
    with pytest.raises(ValueError, match="The glob"):
        Paths.model_validate({"root": ".", "args": ["path"], "deny": [glob]})


async def test_a_denial_tells_nothing_of_what_is_on_disk_outside_the_grant(site):
    (site.folder / "private/out").symlink_to("/")
    paths = ["private/nothing", "private/hidden-name.txt", "private/HIDDEN-NAME.txt", "private/out", "public2"]
    async with site.session() as session:
        results = [await session.call_tool("ask", {"path": path}) for path in [*paths, "public/link"]]
    assert {decision(result)["effect"] for result in results} == {"deny"}
    assert len({text(result) for result in results}) == 1


async def test_reads_share_the_lock_and_a_write_has_it_alone_across_servers_and_tool_servers(site):
    def started():
        return [call["name"] for call in received(site.folder)]

    async with site.session() as one, site.session() as other:
        await asyncio.gather(one.list_tools(), other.list_tools())
        reads = [asyncio.create_task(session.call_tool("look", {"value": "read"})) for session in (one, other)]
        await eventually(lambda: started() == ["look", "look"])
        write = asyncio.create_task(other.call_tool("twin_until", {"value": "written"}))
        await asyncio.wait([write], timeout=0.2)
        assert started() == ["look", "look"]
        (site.folder / "read").touch()
        await eventually(lambda: started()[2:] == ["until"])

        write.cancel()  # The upstream is still writing, so the lock must stay.
        reads.append(asyncio.create_task(one.call_tool("look")))
        await asyncio.wait(reads[2:], timeout=0.2)
        assert len(started()) == 3
        (site.folder / "written").touch()
        assert {reason(result) for result in await asyncio.gather(*reads)} == {"allowed"}
    assert [record["outcome"] for record in await site.audit(other)] == ["done", "done"]


async def test_a_waiting_writer_holds_up_no_reader_and_is_not_starved(tmp_path):
    lock, order, tasks = ReadWriteLock(tmp_path / "lock"), [], {}

    async def hold(name):
        async with lock.held(shared=name[0] == "r"):
            order.append(name)
            await asyncio.Event().wait()

    async def step(arriving=(), leaving=(), expected=""):
        for name in leaving:
            tasks[name].cancel()
            await asyncio.wait([tasks[name]])
        tasks.update({name: asyncio.create_task(hold(name)) for name in arriving})
        await asyncio.sleep(0)
        await eventually(lambda: order == expected.split())

    await step(arriving=["r1", "w-gone", "w", "r2"], expected="r1 r2")
    await step(leaving=["w-gone", "r1"], arriving=["r3"], expected="r1 r2")
    await step(leaving=["r2"], expected="r1 r2 w")
    await step(leaving=["w"], expected="r1 r2 w r3")
    await step(leaving=["r3"], expected="r1 r2 w r3")


@pytest.mark.parametrize(
    ("path", "root", "within"),
    [
        (r"c:\work", r"C:\work", True),
        ("c:/WORK/a", r"C:\work", True),
        (r"C:\a", "C:\\", True),
        (r"C:\work2", r"C:\work", False),
        (r"D:\work", r"C:\work", False),
    ],
)
def test_roots_on_windows(path, root, within):
    assert is_within(path, root, ntpath) is within


async def test_invariant_fail_closed_when_a_root_is_set_only_after_the_session_began(make_site, monkeypatch):
    monkeypatch.setenv("LATE_ROOT", "work")
    site = await make_site({"stub": {"command": STUB, "paths": {"root": "${LATE_ROOT}", "args": ["path"]}}}, ALL)
    monkeypatch.delenv("LATE_ROOT")
    async with site.session() as session:
        monkeypatch.setenv("LATE_ROOT", "work")
        assert reason(await session.call_tool("echo", {"path": "capgate.yaml"})) == "unavailable"
    assert received(site.folder) == []


async def test_code_and_certificates_that_capgate_trusts_are_out_of_reach(make_site):
    servers = {"stub": {"command": STUB, "paths": {"root": ".", "args": ["path"]}}, "own": {"python": "own.py:guard"}}
    site = await make_site(servers, ALL, signer={"vault": {"ca": "vault.pem"}}, http={"cert": "tools.crt"})
    async with site.session() as session:
        for path in ("own.py", importlib.util.cache_from_source("own.py"), "vault.pem", "tools.crt"):
            assert reason(await session.call_tool("echo", {"path": path})) == "argument_not_allowed", path
    assert received(site.folder) == []
