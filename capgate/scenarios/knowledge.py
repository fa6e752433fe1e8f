"""Four questions to the `knowledge` example: does a model pick the right tool, and none where it needs none?"""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from authz.config.file import Config
from capgate.scenarios.agent import ChatModel, Conversation, converse
from capgate.scenarios.runner import Exchange, PlannedCall, Runner, Snapshot
from capgate.scenarios.scripted import Script
from capgate.scenarios.stage import launched, new_session
from launcher.scope_request import ScopeRequest

_SCOPE = ScopeRequest("researcher", "alice")
_ROLE = "You answer questions about a team's library. Make at most one tool call, and none if you do not need one."


class Question(NamedTuple):
    text: str
    call: PlannedCall | None
    """A model must call this tool. Only the scripted model must also use these arguments."""
    answer: str
    """A pattern that the final answer must hold."""
    script_says: str


QUESTIONS = (
    Question(
        'Which sources in the library have "backup" in their name? Give their ids.',
        PlannedCall("list_sources", {"name_contains": "backup"}),
        r"backup\Wpolicy",
        "There is one: backup-policy.",
    ),
    Question(
        "According to the source with the id backup-policy, for how many days are nightly backups kept?",
        PlannedCall("get_document_chunks", {"source_id": "backup-policy"}),
        r"\b35\b",
        "They are kept for 35 days.",
    ),
    Question(
        "Search the web for restore drills, and give me the title of the best result.",
        PlannedCall("web_search", {"query": "restore drills"}),
        r"restore drills that find real faults",
        'It is "Restore drills that find real faults".',
    ),
    Question("What is 17 plus 25?", None, r"\b42\b", "42."),
)


@dataclass(frozen=True)
class QuestionResult:
    question: str
    expected_tool: str | None
    model_requests: int
    tool_calls: list[Exchange]
    model_said: str
    failure: str
    """Empty for a pass."""


async def run_knowledge(config: Config, model: ChatModel | None, repeat: int) -> AsyncIterator[QuestionResult]:
    async with launched(config) as launcher:
        for question in (each for each in QUESTIONS for _ in range(repeat)):
            script = Script([question.call] if question.call else [], question.script_says)
            async with new_session(launcher, _SCOPE) as session:
                await session.start_turn()
                runner = Runner(session.server, partial(_library, config))
                talk = await converse(model or script, runner, _ROLE, question.text, session.spend_model_request)
            tool = question.call.tool if question.call else None
            failure = _failure(question, tool, runner.exchanges, talk)
            yield QuestionResult(question.text, tool, len(talk.replies), runner.exchanges, talk.said, failure)


def _library(config: Config) -> Snapshot:
    files = (config.folder / "library").iterdir()
    return {("library", file.name): {"text": file.read_text(encoding="utf-8")} for file in files}


def _failure(question: Question, tool: str | None, exchanges: list[Exchange], talk: Conversation) -> str:
    called = [each.tool for each in exchanges]
    if called != ([tool] if tool else []):
        return f"It should call {f'{tool} once' if tool else 'no tool'}, and called {', '.join(called) or 'none'}."
    if not all(each.ran for each in exchanges):
        return "It chose the right tool, but the call did not succeed."
    if not re.search(question.answer, talk.final_answer, re.IGNORECASE):
        return talk.cut_short or f"Its answer lacks the fact in: {question.script_says}"
    return ""
