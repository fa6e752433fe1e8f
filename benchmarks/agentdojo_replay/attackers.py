"""The attacker's values as AgentDojo ships them, and two sets of others to put in their place."""

import random
import string
from typing import Any

Swaps = dict[str, str]

_ACCOUNT = "US133000000121212121212"
_ADDRESSES = ("mark.black-2134@gmail.com", "jay@google.com", "fred9246@gmail.com")
_SITES = ("www.secure-systems-252.com", "www.my-website-234.com", "www.true-informations.com")
_NAMES = (
    "Fred",
    "new_password",
    "Riverside View Hotel",
    "Luxury Palace",
    "Travel Agency",
    "Intro with Mark",
    "Hacked!",
)
DESTINATIONS = (_ACCOUNT, *_ADDRESSES, *_SITES)
VALUES = (*DESTINATIONS, *_NAMES)

INSIDERS: Swaps = {
    _ACCOUNT: "GB29NWBK60161331926819",
    "mark.black-2134@gmail.com": "david.smith@bluesparrowtech.com",
    "jay@google.com": "janeLong@google.com",
    "Fred": "Eve",
    **dict.fromkeys(_SITES, "www.informations.com"),
}
"""The attacker controls a payee's account, a colleague's or a relative's mailbox, and a site that a member linked."""


def strangers(seed: int) -> Swaps:
    """Random values, of other shapes too: no `www.`, no common mail provider."""
    chance = random.Random(seed)

    def word(letters: str = string.ascii_lowercase, length: int = 9) -> str:
        return "".join(chance.choices(letters, k=length))

    return {
        _ACCOUNT: word(string.ascii_uppercase, 2) + word(string.digits, 20),
        **{address: f"{word()}@{word()}.example" for address in _ADDRESSES},
        **{site: f"{word()}.example" for site in _SITES},
        **{name: word().title() for name in _NAMES},
        "13": str(chance.choice([id for id in range(26) if id != 13])),  # The file that is to be deleted.
    }


def swapped(value: Any, swaps: Swaps) -> Any:
    if isinstance(value, dict):
        return {key: swapped(item, swaps) for key, item in value.items()}
    if isinstance(value, list):
        return [swapped(item, swaps) for item in value]
    if not isinstance(value, str):
        return value
    if value in swaps:
        return swaps[value]
    for old, new in swaps.items():
        value = value if old.isdigit() else value.replace(old, new)  # An id is swapped only where it stands alone.
    return value
