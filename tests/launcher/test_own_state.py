"""A session is judged by its own config's policy, whatever other configs there are."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

import capgate
from authz.config.file import Config
from authz.store import store_location
from authz.vocabulary.errors import ConfigError
from tests.support.cli import capgate as run
from tests.support.cli import capgate_json

WORK = """\
version: 1
servers:
  desk: {builtin: desk}
profiles:
  agent:
    tools:
      desk/edit_draft: {args: {path: {path: ["drafts/work-*"]}, content: any}}
"""
PLAY = WORK.replace("drafts/work-*", "drafts/*")


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def session(config, principal="alice"):
    return capgate.session(config=config, profile="agent", principal=principal)


async def edit(live, name):
    return (await live.call_tool("edit_draft", {"path": f"drafts/{name}", "content": "new"})).effect


def drafts(folder):
    with closing(sqlite3.connect(folder / ".capgate/desk.db")) as desk:
        return {path for (path,) in desk.execute("SELECT substr(path, 8) FROM documents WHERE content = 'new'")}


def store_of(config):
    return store_location(Config(config))


async def test_a_laxer_config_in_the_folder_does_not_judge_a_live_session(tmp_path):
    async with session(write(tmp_path / "work.yaml", WORK)) as work:
        async with session(write(tmp_path / "play.yaml", PLAY)) as play:
            assert await edit(play, "by-play") == "allow"
        assert [await edit(work, name) for name in ("by-work", "work-1")] == ["deny", "allow"]
    assert drafts(tmp_path) == {"work-1"}
    assert [each["id"] for each in capgate_json(tmp_path, "sessions", "list", "--config", "play.yaml")] == [play.id]
    assert {path.name for path in tmp_path.iterdir()} == {".capgate", "capgate.lock", "work.yaml", "play.yaml"}


@pytest.mark.parametrize(
    ("second", "store", "cause"),
    [
        ("play.yaml", "shared.db", "holds the policy of .*work.yaml"),
        ("play.yaml", "", "holds the policy of .*work.yaml"),
        ("other/play.yaml", "", "The active key"),
    ],
)
async def test_a_config_that_names_the_store_of_another_is_refused(tmp_path, second, store, cause):
    named = f"store: sqlite:{tmp_path / (store or '.capgate/authz.db')}\n"
    async with session(write(tmp_path / "work.yaml", WORK + (named if store else ""))) as work:
        with pytest.raises(ConfigError, match=cause):
            async with session(write(tmp_path / second, PLAY + named)):
                pass
        assert await edit(work, "by-work") == "deny"
    assert drafts(tmp_path) == set()


async def test_a_config_with_a_named_store_can_be_edited_after_a_rename_or_in_a_copy_of_its_folder(tmp_path):
    async with session(old := write(tmp_path / "folder/work.yaml", WORK + "store: sqlite:my.db\n")):
        pass
    copy = shutil.copytree(old.parent, tmp_path / "copy")
    async with session(write(copy / "work.yaml", PLAY + "store: sqlite:my.db\n")) as copied:
        assert await edit(copied, "a") == "allow"
    old.unlink()
    async with session(write(old.with_name("new.yaml"), PLAY + "store: sqlite:my.db\n")) as renamed:
        assert await edit(renamed, "a") == "allow"


async def test_configs_that_shared_a_released_store_keep_its_blocks_and_one_keeps_its_history(tmp_path):
    async with session(write(tmp_path / "work.yaml", WORK)) as earlier:
        await edit(earlier, "work-1")
    run(tmp_path, "revoke", "--principal", "mallory", "--block", "--config", "work.yaml")
    (tmp_path / ".capgate/configs.json").unlink(missing_ok=True)  # As the first release left the folder.
    play = write(tmp_path / "capgate.yaml", PLAY)
    with pytest.raises(capgate.CapgateError, match=r"(?i)revoked|blocked"):
        async with session(play, "mallory"):
            pass
    async with session(play) as later:
        await edit(later, "by-play")
    assert drafts(tmp_path) == {"work-1"}
    assert [each["id"] for each in capgate_json(tmp_path, "sessions", "list", "--config", "work.yaml")] == [earlier.id]


async def test_first_starts_at_once_get_one_store_for_each_config(tmp_path):
    configs = [write(tmp_path / f"{n}.yaml", WORK) for n in range(3)] * 3
    stores = await asyncio.gather(*(asyncio.to_thread(store_of, config) for config in configs))
    assert len(set(stores)) == 3 and stores == stores[:3] * 3
    assert all(store.is_relative_to(tmp_path / ".capgate") for store in stores)


@pytest.fixture
def two(tmp_path):
    """A folder with two configs, and where in it each has its store."""
    folder = tmp_path / "folder"
    configs = write(folder / "work.yaml", WORK), write(folder / "play.yaml", PLAY)
    return folder, *(store_of(config).relative_to(folder) for config in configs)


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_folder_keeps_each_store(two, tmp_path, carry):
    folder, work, play = two
    carry(folder, there := tmp_path / "there")
    assert [store_of(there / "play.yaml"), store_of(there / "work.yaml")] == [there / play, there / work]


def test_a_link_has_the_store_of_its_target(two):
    folder, *stores = two
    for target, store in zip(("work.yaml", "play.yaml"), stores, strict=True):
        (link := folder / "capgate.yaml").symlink_to(target)
        assert store_of(link) == folder / store
        link.unlink()


def test_a_renamed_config_keeps_its_store_though_a_new_one_starts_first(two):
    folder, work, play = two
    renamed = (folder / "work.yaml").rename(folder / "renamed.yaml")
    assert store_of(write(folder / "new.yaml", PLAY + "forbid: []\n")) not in (folder / work, folder / play)
    assert store_of(renamed) == folder / work


def test_a_renamed_and_edited_config_keeps_its_store_unless_another_could_be_meant(two):
    folder, work, _ = two
    (folder / "work.yaml").unlink()
    edited, new = write(folder / "a.yaml", WORK + "forbid: []\n"), write(folder / "b.yaml", PLAY + "forbid: []\n")
    with pytest.raises(ConfigError, match=r"state of work\.yaml.*store reset"):
        store_of(edited)
    run(folder, "store", "reset", "--yes", "--config", new)
    assert store_of(edited) == folder / work != store_of(new)


def test_replicas_in_one_folder_share_a_store(tmp_path):
    replicas = [write(tmp_path / f"{n}.yaml", f"{WORK}authz: {{listen: 'unix:{n}.sock'}}\n") for n in range(2)]
    assert set(map(store_of, replicas)) == {tmp_path / ".capgate/authz.db"}
    assert store_of(write(tmp_path / "play.yaml", PLAY)) != tmp_path / ".capgate/authz.db"


@pytest.mark.parametrize(("text", "cause"), [("", "damaged"), ("[]", "damaged"), ('{"version": 2}', "Upgrade")])
def test_a_record_of_owners_that_cannot_be_read_is_refused_untouched(two, text, cause):
    record = write(two[0] / ".capgate/configs.json", text)
    with pytest.raises(ConfigError, match=cause):
        store_of(two[0] / "play.yaml")
    assert record.read_text() == text


@pytest.mark.parametrize("successor", ["a new file", "the other config"])
async def test_a_laxer_config_that_takes_the_old_name_of_a_renamed_one_does_not_judge_its_session(tmp_path, successor):
    old, play = write(tmp_path / "a.yaml", WORK), write(tmp_path / "play.yaml", PLAY)
    async with session(old) as work:
        store_of(play)
        renamed = old.rename(tmp_path / "work.yaml")
        write(old, PLAY) if successor == "a new file" else play.rename(old)
        async with session(old) as lax:
            assert await edit(lax, "by-play") == "allow"
        assert await edit(work, "by-work") == "deny"
    assert drafts(tmp_path) == set() and store_of(renamed) == tmp_path / ".capgate/authz.db"


def test_a_config_that_is_edited_keeps_its_store_beside_a_backup_copy(tmp_path):
    store = store_of(config := write(tmp_path / "work.yaml", WORK))
    backup = shutil.copy(config, tmp_path / "backup.yaml")
    assert store_of(write(config, PLAY)) == store != store_of(backup)


def test_a_second_configs_lost_folder_is_not_made_anew_unasked(tmp_path):
    store_of(write(tmp_path / "work.yaml", WORK))
    store = store_of(play := write(tmp_path / "play.yaml", PLAY))
    shutil.rmtree(tmp_path / ".capgate/configs")
    with pytest.raises(ConfigError, match=r"folder is missing.*store reset"):
        store_of(play)
    run(tmp_path, "store", "reset", "--yes", "--config", "play.yaml")
    assert store_of(play) == store and store.exists()
