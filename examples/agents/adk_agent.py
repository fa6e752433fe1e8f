"""A Google ADK agent on a Capgate session. Needs `google-adk`."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

import story
from google.adk.agents import LlmAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import BaseTool, ToolContext
from google.genai import types

import capgate


class GuardedTool(BaseTool):
    """The check lies behind the tool. In a before_tool_callback, a later callback could change what it had passed."""

    def __init__(self, session: capgate.Session, spec: capgate.ToolSpec) -> None:
        super().__init__(name=spec.name, description=spec.description)
        self._session = session
        self._schema = spec.input_schema

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._schema
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> dict[str, str]:
        seen = await self._session.call_tool(self.name, args)
        return {"error" if seen.is_error else "output": seen.text}


async def answer(model: BaseLlm | str, session: capgate.Session, task: str) -> str:
    async def count(callback_context: CallbackContext, llm_request: LlmRequest) -> None:
        await session.count_model_request()

    tools = [GuardedTool(session, spec) for spec in await session.list_tools()]
    agent = LlmAgent(name="support", model=model, tools=[*tools], before_model_callback=count)
    message, text = types.UserContent(task), ""
    async with InMemoryRunner(agent, app_name="desk") as runner:
        chat = await runner.session_service.create_session(app_name="desk", user_id="user")
        async for event in runner.run_async(user_id="user", session_id=chat.id, new_message=message):
            if event.is_final_response() and event.content:
                text = "".join(part.text or "" for part in event.content.parts or [])
    return text


class ScriptedModel(BaseLlm):
    """Any model of ADK's, or a model's name, can take its place."""

    model: str = "scripted"

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        parts = [part for content in llm_request.contents for part in content.parts or []]
        responses = [part.function_response.response or {} for part in parts if part.function_response]
        results = [(key == "error", text) for response in responses for key, text in response.items()]
        if len(results) < len(story.CALLS):
            name, arguments = story.CALLS[len(results)]
            reply = types.Part.from_function_call(name=name, args=arguments)
        else:
            offered = [each.name for tool in llm_request.config.tools or [] for each in tool.function_declarations]
            reply = types.Part(text=story.report(offered, results))
        usage = types.GenerateContentResponseUsageMetadata(total_token_count=0)
        yield LlmResponse(content=types.ModelContent([reply]), usage_metadata=usage)


if __name__ == "__main__":
    story.main(partial(answer, ScriptedModel()))
