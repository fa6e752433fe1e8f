"""Globs over whole segments: `*` within one, `**` across any number. Nothing else is special."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from authz.formats.text import quoted

Segments = tuple[str, ...]
_Parts = tuple[str, ...]
"""The literal text between the stars of one segment."""
Pattern = tuple[_Parts | None, ...]
"""None stands for `**`."""

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_SHORT_NAME = re.compile(r"[^.]{1,6}~[0-9]{1,6}(\.[^.]{0,3})?")


def split_glob(text: str) -> tuple[bool, str]:
    """Whether the glob is absolute, and the rest of it. Raises ValueError for a glob that would mislead."""
    is_absolute = bool(_ABSOLUTE.match(text))
    body = text.lstrip("/") if is_absolute else text.removeprefix("./")
    if advice := _advice(text, body):
        raise ValueError(f"The glob {quoted(text)} {advice}")
    return is_absolute, body


def pattern_of(body: str) -> Pattern:
    return tuple(
        None if segment == "**" else tuple(segment.split("*")) for segment in split_path(body) if segment != "."
    )


def matches_as_spelt(pattern: Pattern, segments: Segments, windows: bool) -> bool:
    return _match(_map_literals(pattern, str.lower) if windows else pattern, segments, matches_parts)


def folded_pattern(pattern: Pattern) -> Pattern:
    return tuple(parts for parts in _map_literals(pattern, _fold) if parts != ("",))


def could_match(folded_patterns: Iterable[Pattern], candidates: Iterable[Segments | None]) -> bool:
    """In any spelling that some file system takes for the same name."""
    spellings = {spelling for each in candidates if each is not None for spelling in _spellings(each)}
    return any(_match(pattern, segments, _could_match_parts) for pattern in folded_patterns for segments in spellings)


class DeniedGlobs:
    """Globs of paths to withhold, each with all that is in it. One that begins with `!` makes an exception.

    An exception holds only as it is spelt. It does not reach into a folder that is withheld. Raises ValueError.
    """

    def __init__(self, globs: Iterable[str]) -> None:
        self._denied: list[tuple[str, bool, Pattern]] = []
        self._excepted: list[tuple[bool, Pattern]] = []
        for glob in globs:
            is_absolute, body = split_glob(glob.removeprefix("!"))
            if glob.startswith("!"):
                self._excepted.append((is_absolute, pattern_of(body)))
            else:
                self._denied.append((glob, is_absolute, folded_pattern(pattern_of(body))))

    def __bool__(self) -> bool:
        return bool(self._denied)

    def glob_against(self, path: Segments, root_lengths: Sequence[int]) -> str | None:
        """The glob that withholds an absolute path. Relative globs start after each of these numbers of segments."""

        def readings(is_absolute: bool, of: Segments = path) -> list[Segments]:
            return [of] if is_absolute else [of[start:] for start in root_lengths if start <= len(of)]

        is_excepted = any(
            matches_as_spelt(pattern, reading, windows=False)
            for is_absolute, pattern in self._excepted
            for reading in readings(is_absolute)
        )
        judged = path[:-1] if is_excepted else path  # An exception is withheld only if its folder is.
        for glob, is_absolute, pattern in self._denied:
            if could_match([(*pattern, None)], readings(is_absolute, judged)):
                return glob
        return None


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


def _match(pattern: Pattern, segments: Segments, matches: Callable[[_Parts, str], bool]) -> bool:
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
    return folded, split_path("/".join(folded).replace("\\", "/"))


def _fold(text: str) -> str:
    """Without case, Unicode form, or the format characters that HFS+ ignores."""
    if text.isascii():
        return text.lower()
    kept = unicodedata.normalize("NFKD", "".join(c for c in text if unicodedata.category(c) != "Cf"))
    return unicodedata.normalize("NFKD", kept.casefold().upper().casefold())


def _map_literals(pattern: Pattern, change: Callable[[str], str]) -> Pattern:
    return tuple(parts and tuple(map(change, parts)) for parts in pattern)


def split_path(path: str) -> Segments:
    return tuple(segment for segment in path.split("/") if segment)


def is_unresolved(segments: Segments) -> bool:
    return "" in segments or "." in segments or ".." in segments


def _advice(text: str, body: str) -> str:
    segments = tuple(body.split("/"))
    if "\\" in text:
        return "has a backslash. Separate segments with /, on Windows too."
    if text.startswith("!"):
        return f"begins with !, which excludes nothing. Use not_path or, for such a name, {quoted('./' + text)}."
    if segments[0] == "~":
        return "begins with ~, which is not expanded. Write the absolute path."
    if body.endswith("/"):
        return f"ends with a slash. For the folder and all in it, write {quoted(text + '**')}."
    if body not in (".", "") and is_unresolved(segments):
        return "has an empty, . or .. segment, and could never match. Write the resolved path."
    if any("**" in segment and segment != "**" for segment in segments):
        return "has ** inside a segment. Let it stand alone, as in **/*.txt."
    return ""
