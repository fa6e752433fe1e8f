"""The shipped examples: each folder of capgate/examples that holds a capgate.yaml.

The comment at the top of that file introduces it. Its first line is the summary, and the rest says what to do next.
"""

from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError, did_you_mean
from capgate.setup.writing import NewFiles, require_absent

SHIPPED_FOLDER = Path(__file__).parents[1] / "examples"
_CONFIG = "capgate.yaml"


class Example(NamedTuple):
    folder: Path
    summary: str
    next_steps: list[str]

    def write(self, config: Path) -> list[Path]:
        """Copies the example, with its config at `config` and the rest beside it. Gives the new files."""
        files = {}
        for source in sorted(self.folder.rglob("*")):
            name = source.relative_to(self.folder)
            if source.is_file() and "__pycache__" not in name.parts and ".capgate" not in name.parts:
                files[config if name == Path(_CONFIG) else config.parent / name] = source.read_bytes()
        require_absent(files)
        with NewFiles() as new:
            for path, data in files.items():
                new.write(path, data)
        return list(files)


def examples() -> dict[str, Example]:
    return {config.parent.name: _read(config) for config in sorted(SHIPPED_FOLDER.glob(f"*/{_CONFIG}"))}


def example(name: str) -> Example:
    shipped = examples()
    if name not in shipped:
        advice = did_you_mean(name, shipped) or f" The examples are: {', '.join(shipped)}."
        raise ConfigError(f"There is no example {quoted(name)}.{advice}")
    return shipped[name]


def _read(config: Path) -> Example:
    comment = takewhile(lambda line: line.startswith("#"), config.read_text(encoding="utf-8").splitlines())
    summary, *next_steps = [line[2:] for line in comment if line[2:]] or [""]
    return Example(config.parent, summary, next_steps)
