import pytest

import capgate
from tests.support.programs import path_with_node_package


@pytest.mark.parametrize("page", ["docs/writing-a-policy.md"])
async def test_the_guide_ends_with_a_policy_that_guards_the_real_server(reader, monkeypatch):
    server = "@modelcontextprotocol/server-filesystem"
    reader.environment["PATH"] = path_with_node_package(server, reader.home / "node-bin", reader.environment["PATH"])
    assert '["notes/**"]' in reader.run("capgate policy explain")
    assert "is in force" in reader.run("capgate policy apply", ("[y/N]", "y\n"))

    project = reader.folder / "project"
    (project / "notes").mkdir()
    monkeypatch.setenv("PATH", reader.environment["PATH"])
    async with capgate.session(profile="desktop", config=reader.folder / "capgate.yaml") as session:
        for path in ("notes/plan.md", "README.md"):
            await session.call_tool("write_file", {"path": path, "content": "x"})
    assert list(project.rglob("*.md")) == [project / "notes/plan.md"]
