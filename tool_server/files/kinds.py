"""What an argument is likely to hold, judged by its name."""

import re
from enum import Enum, auto
from functools import lru_cache

from authz.vocabulary import limits


class ArgumentKind(Enum):
    PATH = auto()
    WORKPLACE = auto()
    """A folder that the tool works in, rather than one that it acts on."""
    URL = auto()
    COMMAND = auto()
    QUERY = auto()
    PROSE = auto()
    OTHER = auto()


# The first pattern that matches the name's last words decides.
_ENDINGS = {
    ArgumentKind.WORKPLACE: (
        r"cwd|work(ing)? ?dir(ectory)?|repo(sitory)?( path| dir| root)?|(project|workspace) (path|root)"
    ),
    ArgumentKind.PATH: r"(file|dir)? ?paths?|(file|dir) ?names?|(file|folder|dir)s?|director(y|ies)",
    ArgumentKind.URL: r"ur[li]s?|links?|href|endpoint|host(name)?|domain",
    ArgumentKind.COMMAND: (
        r"commands?|cmd|command ?line|arg[sv]|arguments|flags|options|script|code|function|expression|sql"
    ),
    ArgumentKind.QUERY: r"q|quer(y|ies)|patterns?|regexp?|search|terms?|keywords?|filter",
    ArgumentKind.PROSE: r"contents?|text|message|body|title|subject|description|summary|comment|notes?|reason|prompt"
    r"|(old|new) str(ing)?|key|separator|delimiter",
}
_PATTERNS = {kind: re.compile(rf"(?:^| )(?:{ending})$") for kind, ending in _ENDINGS.items()}


def words_of(name: str) -> list[str]:
    """The words of a name in snake case, camel case or kebab case."""
    return [word.lower() for word in re.findall("[A-Z]{2,}s(?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def kind_of(name: str) -> ArgumentKind:
    return _kind_of_ending(name[-limits.NAME_CHARACTERS :])


@lru_cache(maxsize=1024)
def _kind_of_ending(name: str) -> ArgumentKind:
    words = " ".join(words_of(name))
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(words)), ArgumentKind.OTHER)
