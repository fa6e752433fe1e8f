"""The words, addresses, URLs and phrases of a text, as digests, so that a session can keep them without the text.

A text is remembered as its words and its runs of two and three words. A longer value counts as standing in the text if
each of its runs of three does.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from authz.policy.spellings import as_text, is_rounded
from authz.vocabulary import limits

RUN = 3
"""The most words in a run that is remembered."""

_SCANNED_CHARACTERS = 16 * limits.SEEN_VALUES_PER_FIELD
_ALWAYS_BETWEEN = (
    r"""\s"<>`|\u201c\u201d\u201e\u00ab\u00bb"""
    r"\u3001\u3002\u300c\u300d\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"  # Chinese and Japanese punctuation
)
_ENDS_A_URL = _ALWAYS_BETWEEN + r"\u2014\u2026\u2600-\u27bf\ufe0f\U0001f300-\U0001faff"  # A dash, an ellipsis, emoji
_WORD = re.compile(
    rf"[A-Za-z][A-Za-z0-9+.-]{{0,31}}://[^{_ENDS_A_URL}]++|www\.[^{_ENDS_A_URL}]++"
    rf"|[^{_ALWAYS_BETWEEN},;()\[\]{{}}/.]{{1,32}}?(?=https?://)"  # What is typed right before a URL, such as "url:".
    rf"|(?:[^{_ALWAYS_BETWEEN},;()\[\]{{}}]|(?<=[0-9])[,\uff0c](?=[0-9]))++"
)
_QUOTED = re.compile(r'`([^`\n]{1,4096})`|"([^"\n]{1,4096})"')
_DECORATED = re.compile(r"(?:[@#]|[A-Za-z]+:(?=[^:/@]+@))?([^:]+?)(?:['\u2019]s|(?<=[a-z])(?::[0-9]+)+)?")
"""A mention, an issue's number, `mailto:`, a possessive, or a file with its line."""
_CASELESS = re.compile(r"[\w.+-]++@[\w-]++(?:\.[\w-]++)++$|(?:https?://|www\.)[\w.:-]++(?=[/?#]|$)", re.ASCII | re.I)
"""An address, or a URL's scheme and host."""
# A leading dot or hyphen is a part of the word: ".env" is not "env", and "-5" is not "5".
_BEFORE = "'*\u2018"
_AFTER = "'*\u2019.,;:!?"
_NUMBER = re.compile(r"[$€£¥]?(-?(?:0|[1-9][0-9]{0,15})(?:\.[0-9]{1,17})?)[$€£¥%]?")


def digests_in(values: Iterable[Any]) -> list[str]:
    """What to remember of these texts and numbers: of their first words, up to the limit. The order tells nothing."""
    found: set[str] = set()
    room, characters = limits.SEEN_VALUES_PER_FIELD, _SCANNED_CHARACTERS
    for value in values:
        if type(value) in (int, float) and not is_rounded(value):
            found.update((_number_digest(value), _digest(as_text(value))))
            room -= 1
        elif type(value) is str:
            spans = list(islice(_spans(value, characters), room))
            scanned = spans[-1][1] + 1 if len(spans) == room else characters
            characters -= len(value)
            found.update(map(_digest, _runs(value, spans, range(2, RUN + 1))))
            forms = {form for start, end in spans for form in _forms(value[start:end])}
            forms.update(match[match.lastindex or 0] for match in _QUOTED.finditer(value, 0, scanned))
            found.update(map(_digest, forms))
            numbers = map(_NUMBER.fullmatch, forms)
            found.update(_number_digest(float(number[1])) for number in numbers if number)
            found.add(_digest(value))
            room -= max(1, len(spans))
        if room <= 0 or characters <= 0:
            break
    return sorted(found)


def ways_to_stand(value: Any) -> Iterator[list[str]]:
    """The value stands in a text if all the digests of one of these lists are remembered."""
    if type(value) in (int, float):
        yield [_number_digest(value)]
    elif type(value) is str and value:
        for text in _shortened(value):
            yield [_digest(text)]
            spans = list(_spans(text, len(text))) if len(text) <= limits.PATH_CHARACTERS else []
            if len(spans) > RUN and (spans[0][0], spans[-1][1]) == (0, len(text)):
                yield list(map(_digest, _runs(text, spans, [RUN])))


def _forms(word: str) -> Iterator[str]:
    """The word as it stands, and as a program would be given it."""
    yield word
    if not word.isalnum():
        bare = match[1] if (match := _DECORATED.fullmatch(word)) else word
        yield bare
        if caseless := _CASELESS.match(bare):
            yield caseless[0].lower() + bare[caseless.end() :]


def _shortened(value: str) -> Iterator[str]:
    """The value as it is, and a URL without what people leave out. "a.b/c" could be a path, so it needs its "www."."""
    yield value
    if value.startswith("https://") and value.count("/") == 3 and value.endswith("/"):
        yield value[:-1]
    if value.startswith("https://www."):
        yield value.removeprefix("https://")


def _spans(text: str, limit: int) -> Iterator[tuple[int, int]]:
    """Where each word within the first `limit` characters begins and ends, without the punctuation around it."""
    if len(text) > limit:  # Half of a word is another word, so the cut falls on white space.
        limit = max(0, *(text.rfind(space, 0, limit) for space in " \n"))
    for match in _WORD.finditer(text, 0, limit):
        word = match[0].lstrip(_BEFORE)
        start = match.end() - len(word)
        word = word.rstrip(_AFTER)
        for opening, closing in ("()", "[]"):  # A link may stand in brackets, and may also hold a pair of its own.
            if (excess := word.count(closing) - word.count(opening)) > 0:
                word = word.rsplit(closing, excess)[0].rstrip(_AFTER)
        if word:
            yield start, start + len(word)


def _runs(text: str, spans: list[tuple[int, int]], lengths: Iterable[int]) -> Iterator[str]:
    for length in lengths:
        yield from (text[first[0] : last[1]] for first, last in zip(spans, spans[length - 1 :], strict=False))


def _number_digest(number: float) -> str:
    return _digest(repr(float(number)), b"number")


def _digest(text: str, kind: bytes = b"text") -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=10, person=kind).hexdigest()
