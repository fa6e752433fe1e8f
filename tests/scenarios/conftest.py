import shutil

import pytest

from capgate.setup import examples


@pytest.fixture
def alter_desk(tmp_path, monkeypatch):
    """Has this process use a copy of the desk example in which some text is replaced."""

    def alter(replacements):
        config = shutil.copytree(examples.example("desk").folder, tmp_path / "desk") / "capgate.yaml"
        text = config.read_text()
        for old, new in replacements.items():
            assert old in text
            text = text.replace(old, new)
        config.write_text(text)
        monkeypatch.setattr(examples, "SHIPPED_FOLDER", tmp_path)

    return alter
