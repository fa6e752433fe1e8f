"""A policy that is spread over several files."""

import json

import pytest

import capgate
from authz.client.policy import policy_sections
from authz.config.file import Config
from authz.vocabulary.errors import ConfigError, Problem
from tests.support.cli import capgate as run
from tool_server.files.private import private_paths

MAIN = """\
version: 1
include: [policy/*.yaml]
servers: {desk: {builtin: desk}}
forbid:
  - {name: no-exports, tools: [desk/request_export]}
"""
SUPPORT = """\
version: 1
profiles:
  support:
    tools:
      desk/read_document: {}
"""
SECURITY = """\
version: 1
forbid:
  - name: no-secrets
    when: args.path.startsWith("private/")
"""


@pytest.fixture
def write(tmp_path):
    (folder := tmp_path / "team [1]").mkdir()
    (folder / "policy").mkdir()

    def write(main=MAIN, **included):
        for name, text in ({"support": SUPPORT, "security": SECURITY} | included).items():
            (folder / f"policy/{name}.yaml").write_bytes(text.encode("utf-8-sig").replace(b"\n", b"\r\n"))
        (folder / "capgate.yaml").write_text(main)
        return folder / "capgate.yaml"

    return write


async def test_every_files_rules_are_in_force(write):
    assert [rule["name"] for rule in policy_sections(Config(write()))["forbid"]] == ["no-exports", "no-secrets"]
    async with capgate.session(config=write(), profile="support") as session:
        seen = [
            await session.call_tool("read_document", {"path": path}) for path in ("public/handbook.txt", "private/a")
        ]
    assert [each.reason for each in seen] == ["allowed", "forbidden"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"twin": SUPPORT}, r'twin.yaml:3: profiles.support: "support" also stands in .*support.yaml:3'),
        ({"security": SECURITY.replace("no-secrets", "no-exports")}, r"security.yaml:3: .* in .*capgate.yaml:5"),
        ({"support": SUPPORT + "servers: {}\n"}, r"support.yaml:6: servers: An included file holds only"),
        ({"support": SUPPORT.removeprefix("version: 1\n")}, r"support.yaml:1: .*`version: 1`"),
        ({"support": "version: 1\nforbid: {name: x}\n"}, r"support.yaml:2: forbid: Expected a list"),
        ({"main": MAIN.replace("policy/", "polcy/")}, r"capgate.yaml:2: include.0: No file matches"),
        ({"main": MAIN.replace("policy/*", "./*")}, r"capgate.yaml:2: include.0: .*a folder of their own"),
    ],
)
def test_a_mistake_in_the_includes_names_its_file_and_line(write, files, message):
    with pytest.raises(ConfigError, match=message):
        Config(write(**files))


def test_a_mistake_in_an_included_rule_names_its_file_and_line(write):
    config = write(support=SUPPORT.replace("read_document", "read_docment"), security=SECURITY.replace("(", "(("))
    found = json.loads(run(config.parent, "policy", "check", "--json", status=1).stdout)
    assert sorted((each["file"], each["line"], each["path"]) for each in found) == [
        ("policy/security.yaml", 4, "forbid.0.when"),
        ("policy/support.yaml", 5, "profiles.support.tools.desk/read_docment"),
    ]
    with pytest.raises(ConfigError, match=r"policy/security.yaml:4: forbid.0.when"):
        raise Config(config).error([Problem(("forbid", "1", "when"), "As authz reports it.")])


def test_included_files_and_the_folder_where_a_new_one_would_count_are_private(write, tmp_path):
    config = write(MAIN.replace("[policy/*.yaml]", "[policy/*.yaml, ../linked.yaml]"))
    (tmp_path / "linked.yaml").write_text("version: 1\n")
    private = {path.resolve() for path in private_paths(Config(config))}
    assert {config.parent / "policy", config.parent / "policy/support.yaml", tmp_path / "linked.yaml"} <= private
