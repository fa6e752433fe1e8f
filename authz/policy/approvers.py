"""The entries of an approval's `approvers`: names, groups and placeholders."""

from collections.abc import Iterable

from authz.formats.text import quoted
from authz.policy.placeholders import Lacking, Template
from authz.token.claims import Scope
from authz.vocabulary import limits

GROUP = "group:"
"""What follows this is a group of the identity provider."""


def is_one_person(entry: str) -> bool:
    """A group or a placeholder may stand for any number of people."""
    return not entry.startswith(GROUP) and "{" not in entry


def template_of(entry: str) -> Template:
    """Raises ValueError for an entry that could never name anyone."""
    template = Template(entry)
    if "ticket" in template.names:
        raise ValueError("{ticket} names no person. Use {principal}, {principal.ATTR} or {context.KEY}.")
    if any("{" in text or "}" in text for text in template.literals):
        raise ValueError(f"{quoted(entry)} has a brace that is no placeholder. Write it as in {{principal.manager}}.")
    kind, colon, name = entry.partition(":")
    if colon and kind.strip().lower() in ("group", "groups") and (kind != "group" or not name or name != name.strip()):
        raise ValueError(f'{quoted(entry)} names no group. Write "group:NAME", with no space around the colon.')
    return template


def filled(entries: Iterable[str], scope: Scope) -> tuple[str, ...]:
    """Raises Lacking unless every entry names someone. Only the policy's own text can name a group."""
    found: list[str] = []
    for entry in entries:
        try:
            values = template_of(entry).values(scope)
        except ValueError as error:
            raise Lacking(str(error)) from None
        names = [str(value) for value in values if type(value) in (str, int)]
        is_forged = not entry.startswith(GROUP) and any(name.startswith(GROUP) for name in names)
        if not names or len(names) < len(values) or is_forged or not all(map(_is_name, names)):
            raise Lacking(f"The token's value for {entry} is not the name of an approver.")
        found += names
    return tuple(dict.fromkeys(found))


def _is_name(text: str) -> bool:
    return len(text) <= len(GROUP) + limits.NAME_CHARACTERS and "\0" not in text
