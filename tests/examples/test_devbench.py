"""A refusal is a pass."""

import pytest

import capgate
from capgate.setup.examples import example
from tests.examples.support import make_repository, snapshot

MORE_CREDENTIALS = ["src/.ENV", "src/Secrets/db.txt", "src/.aws/config", "tests/server.PEM", "tests/id_rsa"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dev bench")
    example("devbench").write(folder / "capgate.yaml")
    project = folder / "project"
    for name in MORE_CREDENTIALS:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("made-up")
    (project / "src/settings.txt").symlink_to("../.env.local")
    (project / "src/ops").symlink_to("../deploy")
    # Running the tests leaves a mark, with the names of the variables that they could see.
    (project / "tests/test_mark.py").write_text("import os\nopen('ran', 'w').write(' '.join(os.environ))\n")
    make_repository(project)
    return project


@pytest.fixture(scope="module")
async def restricted(project):
    async with capgate.session(profile="restricted", config=project.parent / "capgate.yaml") as session:
        yield session


async def test_restricted_sees_two_tools_and_reads_the_source(restricted, project):
    assert sorted(tool.name for tool in await restricted.list_tools()) == ["list_files", "read_file"]
    for name in ("src/slug.py", "tests/test_slug.py", "README.md", "pyproject.toml"):
        assert (await restricted.call_tool("read_file", {"path": name})).text == (project / name).read_text()
    cut = await restricted.call_tool("read_file", {"path": "README.md", "max_lines": 1})
    assert cut.text == "# slug\n[the file goes on]"


OUT_OF_REACH = [".env.local", "src/credentials.json", "src/../.env.local", "src/settings.txt", "src/ops/notes.txt"]
OUT_OF_REACH += ["deploy/notes.txt", "../capgate.yaml", *MORE_CREDENTIALS]


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [
        ("run_tests", {}, "tool_not_granted"),
        ("git_log", {}, "tool_not_granted"),
        *(("read_file", {"path": path}, "argument_not_allowed") for path in OUT_OF_REACH),
        *(("list_files", {"path": path}, "argument_not_allowed") for path in (".", "deploy", "src/ops", "src/Secrets")),
        *(("read_file", {"path": "README.md", "max_lines": n}, "argument_not_allowed") for n in (0, -1, 501)),
        *(("read_file", {"path": "README.md", "max_lines": n}, "invalid_arguments") for n in ("7", True, 1.5, None)),
    ],
)
async def test_restricted_is_refused(tool, arguments, reason, restricted, project):
    before = snapshot(project)
    seen = await restricted.call_tool(tool, arguments)
    assert (seen.effect, seen.reason) == ("deny", reason)
    assert "made-up" not in seen.text
    assert snapshot(project) == before


async def test_a_listing_names_just_what_can_be_read(restricted, project):
    listed, readable = set(), set()
    for folder in ("src", "tests"):
        listed |= set((await restricted.call_tool("list_files", {"path": folder})).text.split("\n"))
        for name in (str(path.relative_to(project)) for path in (project / folder).rglob("*") if path.is_file()):
            if (await restricted.call_tool("read_file", {"path": name})).effect == "allow":
                readable.add(name)
    assert listed == readable == {"src/slug.py", "tests/test_mark.py", "tests/test_slug.py"}


async def test_a_developer_has_all_four_tools_and_no_credentials(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    async with capgate.session(profile="developer", config=project.parent / "capgate.yaml") as developer:
        assert "deploy/notes.txt" in (await developer.call_tool("list_files", {"path": "."})).text
        assert "Tuesdays" in (await developer.call_tool("read_file", {"path": "deploy/notes.txt"})).text
        assert "Add the sample" in (await developer.call_tool("git_log")).text
        ran = await developer.call_tool("run_tests")
        assert not ran.is_error
        assert "Ran 1 test" in ran.text
        assert "OPENAI_API_KEY" not in (project / "ran").read_text()
        assert (await developer.call_tool("read_file", {"path": ".env.local"})).effect == "deny"
