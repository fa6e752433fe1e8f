"""`init --from --add`, and the names that keep entries and tools apart."""

import codecs
import os
import stat

import pytest

from authz.config.file import Config
from authz.config.yamlparse import parse_yaml
from authz.system.textfile import decode_text
from authz.vocabulary.errors import ConfigError
from capgate.setup.inserting import with_lines
from tests.examples.support import snapshot
from tests.examples.test_draft import client_in, with_home
from tests.examples.test_import import BROKEN, STUB, write_json
from tests.support.cli import capgate, capgate_json


def stub(key):
    return STUB | {"env": {"KEY": key}}


def only_grew(before, after):
    remaining = iter(after)
    return all(byte in remaining for byte in before)


@pytest.mark.parametrize(
    ("mark", "encoding", "newline"),
    [(b"", "utf-8", "\n"), (codecs.BOM_UTF8, "utf-8", "\r\n"), (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n")],
)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "a:\n    b: é # 🦦\n    # mine\n\n# next\nc: 1\n",
            "a:\n    b: é # 🦦\n    # mine\n    n: 1\n\n# next\nc: 1\n",
        ),
        ("a:\n  b: |\n    # text\nc: 1", "a:\n  b: |\n    # text\n  n: 1\nc: 1"),
        ("a:\n  b:\n  - 1", "a:\n  b:\n  - 1\n  n: 1\n"),
        ("---\nc: 1\n...\n", "---\nc: 1\na:\n  n: 1\n...\n"),
        ("a:  # none yet\nc: 1\n", "a:  # none yet\n  n: 1\nc: 1\n"),
        ("a: {b: 2}  # mine\n", "a: {\n  n: 1,\n  b: 2}  # mine\n"),
        ('{"a": {}}', '{"a": {\n   n: 1,\n   }}'),
    ],
)
def test_text_is_only_inserted(before, after, mark, encoding, newline):
    def saved(text):
        return mark + text.replace("\n", newline if "\n" in before else "\n").encode(encoding)

    result = with_lines(saved(before), "f", ("a",), ["n: 1"])
    assert result.replace('"n"'.encode(encoding), "n".encode(encoding)) == saved(after)
    assert parse_yaml(decode_text(result, "f"), "f")[0]["a"]["n"] == 1


@pytest.mark.parametrize("text", ["a: &x {b: 1}\nc: *x\n", "c: &x\n  b: 1\na: *x\n", "a: [1]\n"])
def test_an_addition_that_would_reach_further_is_refused(text):
    with pytest.raises(ConfigError, match="nothing was added"):
        with_lines(text.encode(), "f", ("a",), ["n: 1"])


async def test_the_next_server_joins_an_edited_config(tmp_path):
    def init(*more, **options):
        return capgate_json(tmp_path, "init", "--from", "mcp.json", *more, **options)

    write_json(tmp_path / "mcp.json", {"mcpServers": {"db": stub("hidden-1")}})
    pasted = init()["entries"][0]["json"]["mcpServers"]
    config = tmp_path / "capgate.yaml"
    edited = config.read_text().replace(
        "db/echo:\n        approval: {wait: 45s, reuse: session}", "db/echo: {}   # Mine, é."
    )
    config.write_bytes(before := f"{edited}\n# The end.".replace("\n", "\r\n").encode())
    config.chmod(0o640)
    old = Config(config).data

    # A server that fails changes nothing.
    write_json(tmp_path / "mcp.json", {"mcpServers": pasted | {"broken": BROKEN}})
    files = snapshot(tmp_path)
    assert init("--add", status=1)["files"] == []
    assert {name: data for name, data in snapshot(tmp_path).items() if name.suffix != ".log"}.items() <= files.items()

    wiki = stub("hidden-2") | {"includeTools": ["env"]}
    write_json(tmp_path / "mcp.json", {"mcpServers": pasted | {"wiki": wiki, "renamed": stub("hidden-1")}})
    report = init("--add")
    assert [(entry["replaces"], entry["is_listed"]) for entry in report["entries"]] == [(["wiki"], True)]
    assert report["servers"][1]["problem"] == 'The config has it already, as "db".'
    assert "wiki" in report["undo"]
    after = config.read_bytes()
    assert only_grew(before, after)
    assert b"hidden" not in after
    assert after.count(b"\n") == after.count(b"\r\n")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (config, tmp_path / ".capgate/secrets.env")]
    assert modes == [0o640, 0o600]
    tools = Config(config).data["profiles"]["desktop"]["tools"]
    assert tools == old["profiles"]["desktop"]["tools"] | {
        "wiki/env": {"approval": {"wait": "45s", "reuse": "session"}}
    }

    assert init("--add")["files"] == []
    assert config.read_bytes() == after
    config.write_bytes(after.replace(b"wiki/env:\r\n        approval: {wait: 45s, reuse: session}", b"wiki/env: {}"))
    async with client_in(tmp_path) as client:
        assert "hidden-2" in str(await client.call_tool("wiki_env", {}))
        assert not (await client.call_tool("echo", {})).is_error


@pytest.mark.long
def test_a_projects_entry_does_not_hide_the_user_wide_one(tmp_path):
    def entries(file, *more):
        report = capgate_json(tmp_path, "init", "--from", file, *more, env=with_home(tmp_path))
        return [(each["profile"], each["replaces"], *each["json"]["mcpServers"]) for each in report["entries"]], report

    write_json(tmp_path / ".claude.json", {"mcpServers": {"db": stub("1")}})
    found, report = entries(".claude.json")
    assert found == [("desktop", ["db"], "capgate")]
    write_json(tmp_path / "shop/.mcp.json", {"mcpServers": {"till": stub("2")}})
    assert entries("shop/.mcp.json", "--config", "other/capgate.yaml")[0] == [("desktop", ["till"], "capgate-shop")]
    assert entries("shop/.mcp.json", "--add")[0] == [("shop", ["till"], "capgate-shop")]

    (tmp_path / "blog").mkdir()
    projects = {str(tmp_path / "blog"): {"mcpServers": {"posts": stub("3")}}}
    write_json(tmp_path / ".claude.json", report["entries"][0]["json"] | {"projects": projects})
    assert entries(".claude.json", "--add")[0] == [("blog", ["posts"], "capgate-blog")]
    capgate(tmp_path, "policy", "check")


async def test_names_stay_within_64_characters(tmp_path):
    long = "list_the_open_pull_requests_of_one_repository"
    write_json(tmp_path / "work/tools.json", {long: {"title": "List"}})
    entry = STUB | {"cwd": str(tmp_path / "work")}
    write_json(tmp_path / "mcp.json", {"mcpServers": {"db": entry, "a" * 37: entry, "a" * 36 + "b": entry}})
    [name] = capgate_json(tmp_path, "init", "--from", "mcp.json")["entries"][0]["json"]["mcpServers"]
    async with client_in(tmp_path) as client:
        names = [f"mcp__{name}__{tool.name}" for tool in (await client.list_tools()).tools]
    assert len({each for each in names if each.endswith(long)}) == 3
    assert max(map(len, names)) <= 64


def test_a_server_that_is_installed_later_is_added_cleanly(tmp_path):
    servers = {"db": STUB, "late": stub("hidden-1") | {"command": "late-server"}}
    write_json(tmp_path / "mcp.json", {"mcpServers": servers})
    [entry] = capgate_json(tmp_path, "init", "--from", "mcp.json")["entries"]
    write_json(tmp_path / "mcp.json", {"mcpServers": entry["json"]["mcpServers"] | {"late": servers["late"]}})
    (program := tmp_path / "bin/late-server").parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec "{STUB["command"]}" "$@"\n')
    program.chmod(0o755)
    env = os.environ | {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    said = capgate(tmp_path, "init", "--from", "mcp.json", "--add", env=env).stdout
    old_path = entry["json"]["mcpServers"]["capgate"]["env"]["PATH"]
    assert f'set its PATH to:\n"{old_path}:{program.parent}"' in said
    assert (tmp_path / "capgate.yaml").read_text().count("late-server") == 1
    assert (tmp_path / ".capgate/secrets.env").read_text().count("hidden-1") == 1
