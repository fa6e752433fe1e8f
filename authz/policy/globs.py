"""The globs of a policy, which may hold placeholders. `authz.formats.globs` does the matching."""

import functools
import re
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from authz.formats.globs import (
    Pattern,
    Segments,
    could_match,
    folded_pattern,
    is_unresolved,
    matches_as_spelt,
    matches_parts,
    split_glob,
    split_path,
)
from authz.formats.text import quoted
from authz.policy.placeholders import Lacking, Template
from authz.token.claims import ContextValue, Scope
from authz.vocabulary import limits

_ABSOLUTE_ON_WINDOWS = re.compile(r"[a-z]:/|//[^/:]+/")
_NOT_IN_IDENTIFIERS = re.compile(r"[\x00-\x1f\x7f-\x9f\\]")


class Files(NamedTuple):
    """Which arguments of a call hold resolved, absolute paths, and where relative globs start."""

    root: str = ""
    arguments: tuple[str, ...] = ()
    windows: bool = False


class Place(msgspec.Struct, frozen=True, gc=False):
    """A value, as the segments that relative and absolute globs are held against."""

    relative: Segments | None
    absolute: Segments | None = None
    windows: bool = False


def identifier_place(value: str) -> Place | None:
    """None for an identifier that someone could read as another."""
    segments = tuple(value.split("/"))
    if _NOT_IN_IDENTIFIERS.search(value) or len(value) > limits.PATH_CHARACTERS or is_unresolved(segments):
        return None
    return Place(segments)


def file_place(value: str, files: Files) -> Place | None:
    """None unless the path is absolute and resolved, as the tool server said it is."""
    if value.startswith("file:///"):  # That is how a resource names its file.
        value = unquote(value.removeprefix("file:///" if files.windows else "file://"), errors="surrogateescape")
    path, root = (text.replace("\\", "/").lower() if files.windows else text for text in (value, files.root))
    absolute, start = split_path(path), split_path(root)
    if not all(_ABSOLUTE_ON_WINDOWS.match(each) if files.windows else each.startswith("/") for each in (path, root)):
        return None
    if len(path) > limits.PATH_CHARACTERS or is_unresolved(absolute):
        return None
    return Place(absolute[len(start) :] if absolute[: len(start)] == start else None, absolute, files.windows)


class Glob:
    """Raises ValueError for a glob that would not mean what its author thinks."""

    def __init__(self, text: str) -> None:
        self._absolute, body = split_glob(text)
        self._template = Template(body)
        if any(re.search(r"\{.*,.*\}", literal) for literal in self._template.literals):
            raise ValueError(
                f"The glob {quoted(text)} has alternatives in braces, which are not expanded. List each glob."
            )
        self._fixed = None if self._template.names else [() if body in (".", "") else self._fill(())]
        is_folder = body.endswith("/**") and body.count("*") == 2 and not self._template.names
        self._folder = tuple(body.split("/")[:-1]) if is_folder else None
        """Of the usual glob, `a/b/**`, which needs no matcher."""

    def matches(self, place: Place, scope: Scope) -> bool:
        """Exactly as spelt."""
        segments = place.absolute if self._absolute else place.relative
        if self._folder and segments and not place.windows:
            return segments[: len(self._folder)] == self._folder
        patterns = self._patterns(scope)
        return segments is not None and any(matches_as_spelt(each, segments, place.windows) for each in patterns)

    def could_match(self, place: Place, scope: Scope) -> bool:
        """In any spelling that some file system takes for the same name."""
        if self.matches(place, scope):
            return True
        patterns = [folded_pattern(each) for each in self._patterns(scope)]
        if any((".",) in pattern or ("..",) in pattern for pattern in patterns):
            raise Lacking("A value of the token is not a resolved path, so this rule could never match.")
        if self._absolute:
            candidates = [place.absolute or place.relative]
        elif place.relative is None or self._template.literals[0] == "":
            # `**/.env*` also guards the other roots, and a leading placeholder may hold an absolute path.
            candidates = [place.relative, place.absolute]
        else:
            candidates = [place.relative]
        return could_match(patterns, candidates)

    def _patterns(self, scope: Scope) -> list[Pattern]:
        return self._fixed or [self._fill(filling) for filling in self._template.fillings(scope)]

    def _fill(self, filling: tuple[ContextValue, ...]) -> Pattern:
        """Stars count in the author's text alone: in a token's value they are literal."""
        segments = [[""]]
        for index, literal in enumerate(self._template.literals):
            for text, starred in ((literal, True), *((str(value), False) for value in filling[index : index + 1])):
                for position, piece in enumerate(text.split("/")):
                    if position:
                        segments.append([""])
                    first, *rest = piece.split("*") if starred else [piece]
                    segments[-1][-1] += first
                    segments[-1] += rest
        return tuple(None if parts == ["", "", ""] else tuple(parts) for parts in segments)


@functools.lru_cache(maxsize=4096)  # Every call is held against each grant that redacts.
def matches_tool(pattern: str, tool: str) -> bool:
    """`wiki/get_*` or `*/delete_*`, against `server/tool`."""
    halves = zip(pattern.partition("/")[::2], tool.partition("/")[::2], strict=True)
    return all(matches_parts(wanted.split("*"), given) for wanted, given in halves)
