"""`include:`, which spreads the policy over several files, so that each team can own its rules."""

import glob
import os
from itertools import takewhile
from pathlib import Path

from authz.config.yamlfile import YamlFile
from authz.formats.text import quoted
from authz.vocabulary.errors import Location, Problem, did_you_mean

POLICY_SECTIONS = ("principals", "profiles", "forbid", "issuers")

Origins = dict[Location, tuple[YamlFile, Location]]
"""For each entry that came from an included file: where it stands in the merged policy, and in that file."""


def watched_path(pattern: Path) -> Path:
    """The file, or the folder in which a new file would be included. Whoever can write there writes the policy."""
    return Path(*takewhile(lambda part: "*" not in part, pattern.parts))


def included_files(config: YamlFile, patterns: list[Path]) -> list[YamlFile]:
    found: dict[Path, YamlFile] = {}
    for index, pattern in enumerate(patterns):
        literal_but_for_stars = glob.escape(str(pattern)).replace("[*]", "*")
        paths = sorted(map(Path, glob.glob(literal_but_for_stars, recursive=True)))  # noqa: PTH207 - it is absolute
        if config.path.resolve().is_relative_to(watched_path(pattern).resolve()):
            advice = "Keep included files in a folder of their own, such as policy/, which agents can be kept out of."
            raise config.error([Problem(("include", index), advice)])
        if not paths:
            # A missing file may have held a `forbid` rule, so its absence must not pass in silence.
            raise config.error([Problem(("include", index), "No file matches this. Check it, or remove it.")])
        for path in paths:
            if path.resolve() not in found:
                found[path.resolve()] = YamlFile(Path(config.name).parent / os.path.relpath(path, config.path.parent))
    return list(found.values())


def merge_into(config: YamlFile, files: list[YamlFile], version: int) -> Origins:
    """Adds the files' entries to the config's own sections. A name that stands twice is an error."""
    origins: Origins = {}
    for file in files:
        if problems := _top_level_problems(file, version):
            raise file.error(problems)
        for section in (name for name in POLICY_SECTIONS if file.data.get(name)):
            if config.data.get(section) is None:
                config.data[section] = type(file.data[section])()
            merged = config.data[section]
            if type(merged) is not type(file.data[section]):
                raise config.error([Problem((section,), f"Expected {_kind_of(section)}.")])
            taken = _keys_by_name(merged)
            for key, entry in _entries(file.data[section]):
                if (name := _name_of(key, entry)) in taken:
                    first, at = origins.get((section, taken[name]), (config, (section, taken[name])))
                    message = f"{quoted(name)} also stands in {first.name}:{first.locate(at)[1]}. Keep one."
                    raise file.error([Problem((section, key), message)])
                if isinstance(merged, list):
                    origins[section, len(merged)] = file, (section, key)
                    merged.append(entry)
                else:
                    origins[section, key] = file, (section, key)
                    merged[key] = entry
    return origins


def _top_level_problems(file: YamlFile, version: int) -> list[Problem]:
    if not isinstance(file.data, dict) or type(file.data.get("version")) is not int or file.data["version"] != version:
        return [Problem(("version",), f"An included file is a map that begins with `version: {version}`.")]
    problems = []
    for key, value in file.data.items():
        if key in POLICY_SECTIONS and not isinstance(value, list | None if key == "forbid" else dict | None):
            problems.append(Problem((key,), f"Expected {_kind_of(key)}."))
        elif key == "issuers" and not value:
            problems.append(Problem((key,), "This names no issuer. Add one, or remove the section."))
        elif key not in ("version", *POLICY_SECTIONS):
            advice = did_you_mean(key, POLICY_SECTIONS) or " Move this to the main config."
            problems.append(Problem((key,), f"An included file holds only {', '.join(POLICY_SECTIONS)}.{advice}"))
    return problems


def _kind_of(section: str) -> str:
    return "a list of rules" if section == "forbid" else "a map, by name"


def _entries(section: list[object] | dict[str, object]) -> list[tuple[str | int, object]]:
    return list(enumerate(section)) if isinstance(section, list) else list(section.items())


def _name_of(key: str | int, entry: object) -> str | None:
    """An entry of a map has its key as its name, and a `forbid` rule has a `name`."""
    name = key if isinstance(key, str) else entry.get("name") if isinstance(entry, dict) else None
    return name if isinstance(name, str) else None


def _keys_by_name(section: list[object] | dict[str, object]) -> dict[str | None, str | int]:
    return {name: key for key, entry in _entries(section) if (name := _name_of(key, entry))}
