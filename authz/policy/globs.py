"""Globs over whole segments: `*` within one, `**` across any number. Nothing else is special."""

import functools
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from authz.formats.text import quoted
from authz.policy.placeholders import Lacking, Template
from authz.token.claims import ContextValue, Scope
from authz.vocabulary import limits

Segments = tuple[str, ...]
_Parts = tuple[str, ...]
"""The literal text between the stars of one segment."""
_Pattern = tuple[_Parts | None, ...]
"""None stands for `**`."""

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_ABSOLUTE_ON_WINDOWS = re.compile(r"[a-z]:/|//[^/:]+/")
_NOT_IN_IDENTIFIERS = re.compile(r"[\x00-\x1f\x7f-\x9f\\]")
_SHORT_NAME = re.compile(r"[^.]{1,6}~[0-9]{1,6}(\.[^.]{0,3})?")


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
    if _NOT_IN_IDENTIFIERS.search(value) or len(value) > limits.PATH_CHARACTERS or _is_unresolved(segments):
        return None
    return Place(segments)


def file_place(value: str, files: Files) -> Place | None:
    """None unless the path is absolute and resolved, as the tool server said it is."""
    if value.startswith("file:///"):  # That is how a resource names its file.
        value = unquote(value.removeprefix("file:///" if files.windows else "file://"), errors="surrogateescape")
    path, root = (text.replace("\\", "/").lower() if files.windows else text for text in (value, files.root))
    absolute, start = _split(path), _split(root)
    if not all(_ABSOLUTE_ON_WINDOWS.match(each) if files.windows else each.startswith("/") for each in (path, root)):
        return None
    if len(path) > limits.PATH_CHARACTERS or _is_unresolved(absolute):
        return None
    return Place(absolute[len(start) :] if absolute[: len(start)] == start else None, absolute, files.windows)


class Glob:
    """Raises ValueError for a glob that would not mean what its author thinks."""

    def __init__(self, text: str) -> None:
        self._absolute = bool(_ABSOLUTE.match(text))
        body = text.lstrip("/") if self._absolute else text.removeprefix("./")
        self._template = Template(body)
        if advice := _advice(text, body, self._template):
            raise ValueError(f"The glob {quoted(text)} {advice}")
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
        if segments is None:
            return False
        if place.windows:
            patterns = [_map_literals(pattern, str.lower) for pattern in patterns]
        return any(_match(pattern, segments, matches_parts) for pattern in patterns)

    def could_match(self, place: Place, scope: Scope) -> bool:
        """In any spelling that some file system takes for the same name."""
        if self.matches(place, scope):
            return True
        patterns = [tuple(p for p in _map_literals(each, _fold) if p != ("",)) for each in self._patterns(scope)]
        if any((".",) in pattern or ("..",) in pattern for pattern in patterns):
            raise Lacking("A value of the token is not a resolved path, so this rule could never match.")
        if self._absolute:
            candidates = [place.absolute or place.relative]
        elif place.relative is None or self._template.literals[0] == "":
            # `**/.env*` also guards the other roots, and a leading placeholder may hold an absolute path.
            candidates = [place.relative, place.absolute]
        else:
            candidates = [place.relative]
        spellings = {spelling for each in candidates if each is not None for spelling in _spellings(each)}
        return any(_match(pattern, segments, _could_match_parts) for pattern in patterns for segments in spellings)

    def _patterns(self, scope: Scope) -> list[_Pattern]:
        return self._fixed or [self._fill(filling) for filling in self._template.fillings(scope)]

    def _fill(self, filling: tuple[ContextValue, ...]) -> _Pattern:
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


def matches_parts(parts: Sequence[str], text: str) -> bool:
    """Whether `text` is `parts` with anything between them."""
    if len(parts) == 1:
        return text == parts[0]
    position, end = len(parts[0]), len(text) - len(parts[-1])
    if position > end or not text.startswith(parts[0]) or not text.endswith(parts[-1]):
        return False
    for part in parts[1:-1]:
        if (position := text.find(part, position, end)) < 0:
            return False
        position += len(part)
    return True


@functools.lru_cache(maxsize=4096)  # Every call is held against each grant that redacts.
def matches_tool(pattern: str, tool: str) -> bool:
    """`wiki/get_*` or `*/delete_*`, against `server/tool`."""
    halves = zip(pattern.partition("/")[::2], tool.partition("/")[::2], strict=True)
    return all(matches_parts(wanted.split("*"), given) for wanted, given in halves)


def _match(pattern: _Pattern, segments: Segments, matches: Callable[[_Parts, str], bool]) -> bool:
    """On a mismatch, only the last `**` takes one segment more, so the time is never exponential."""
    at, position, retry = 0, 0, None
    while position < len(segments):
        parts = pattern[at] if at < len(pattern) else ()
        if parts is None:
            if (at := at + 1) == len(pattern):
                return True
            retry = (at, position)
        elif parts and matches(parts, segments[position]):
            at, position = at + 1, position + 1
        elif retry:
            at, position = retry = (retry[0], retry[1] + 1)
        else:
            return False
    return all(parts is None for parts in pattern[at:])


def _could_match_parts(parts: _Parts, segment: str) -> bool:
    # Windows drops a stream's name and trailing dots and spaces, and `ENV~1` may stand for any long name.
    on_windows = segment.partition(":")[0].rstrip(". ")
    return matches_parts(parts, segment) or matches_parts(parts, on_windows) or bool(_SHORT_NAME.fullmatch(on_windows))


@functools.lru_cache(maxsize=2)  # Each glob of a rule asks for the same two.
def _spellings(segments: Segments) -> tuple[Segments, Segments]:
    """A backslash or a full-width slash is part of a name on one system, and separates two on another."""
    folded = tuple(map(_fold, segments))
    return folded, _split("/".join(folded).replace("\\", "/"))


def _fold(text: str) -> str:
    """Without case, Unicode form, or the format characters that HFS+ ignores."""
    if text.isascii():
        return text.lower()
    kept = unicodedata.normalize("NFKD", "".join(c for c in text if unicodedata.category(c) != "Cf"))
    return unicodedata.normalize("NFKD", kept.casefold().upper().casefold())


def _map_literals(pattern: _Pattern, change: Callable[[str], str]) -> _Pattern:
    return tuple(parts and tuple(map(change, parts)) for parts in pattern)


def _split(path: str) -> Segments:
    return tuple(segment for segment in path.split("/") if segment)


def _is_unresolved(segments: Segments) -> bool:
    return "" in segments or "." in segments or ".." in segments


def _advice(text: str, body: str, template: Template) -> str:
    segments = tuple(body.split("/"))
    if "\\" in text:
        return "has a backslash. Separate segments with /, on Windows too."
    if text.startswith("!"):
        return f"begins with !, which excludes nothing. Use not_path or, for such a name, {quoted('./' + text)}."
    if segments[0] == "~":
        return "begins with ~, which is not expanded. Write the absolute path."
    if body.endswith("/"):
        return f"ends with a slash. For the folder and all in it, write {quoted(text + '**')}."
    if body not in (".", "") and _is_unresolved(segments):
        return "has an empty, . or .. segment, and could never match. Write the resolved path."
    if any("**" in segment and segment != "**" for segment in segments):
        return "has ** inside a segment. Let it stand alone, as in **/*.txt."
    if any(re.search(r"\{.*,.*\}", literal) for literal in template.literals):
        return "has alternatives in braces, which are not expanded. List each glob."
    return ""
