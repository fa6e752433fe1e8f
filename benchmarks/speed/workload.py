"""The work that every engine gets: 1,000 live sessions, and calls of which 80% are allowed.

A call is allowed if its tool and its ticket are in the token, and its path is under public/.
"""

import random
import time
from typing import NamedTuple

from tests.support.tokens import SigningKey

SESSIONS = 1000
BATCH = 50
"""The most that Cerbos takes in one request by default. A batch is of one session, as its API requires."""
GRANTED = ["desk/read_attachment", "desk/edit_attachment"]
WITHHELD = "desk/delete_attachment"


class Call(NamedTuple):
    session: int
    tool: str
    ticket: str
    path: str
    allowed: bool


class Workload:
    def __init__(self, sessions: int = SESSIONS, profiles: int = 10) -> None:
        self.key = SigningKey()
        self.profiles = [f"profile-{number}" for number in range(profiles)]
        self.tokens = [self.mint(session) for session in range(sessions)]
        self._random = random.Random(1)

    def mint(self, session: int) -> str:
        return self.key.mint(
            sub=f"user-{session}",
            profile=self.profiles[session % len(self.profiles)],
            tickets=[f"T-{session}"],
            tools=GRANTED,
            exp=int(time.time()) + 3500,
        )

    def call(self, session: int | None = None) -> Call:
        session = self._random.randrange(len(self.tokens)) if session is None else session
        path = f"public/{self._random.randrange(100)}/notes.txt"
        call = Call(session, self._random.choice(GRANTED), f"T-{session}", path, True)
        if self._random.random() < 0.8:
            return call
        flaws = [{"tool": WITHHELD}, {"ticket": "T-other"}, {"path": "private/a.txt"}, {"path": "public/../private/a"}]
        return call._replace(allowed=False, **self._random.choice(flaws))

    def singles(self, count: int) -> list[list[Call]]:
        return [[self.call()] for _ in range(count)]

    def batches(self, count: int) -> list[list[Call]]:
        return [[self.call(number % len(self.tokens)) for _ in range(BATCH)] for number in range(count)]
