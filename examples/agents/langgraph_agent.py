"""A LangGraph agent on a Capgate session. Needs `langgraph`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import story
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import capgate


def guarded_tool(session: capgate.Session, spec: capgate.ToolSpec) -> BaseTool:
    # Not a StructuredTool, which keeps an argument named `config` for itself.
    class Guarded(BaseTool):
        async def _arun(self, /, **arguments: Any) -> str:
            seen = await session.call_tool(spec.name, arguments)
            if seen.is_error:
                raise ToolException(seen.text)  # The model gets the text, in a message marked as an error.
            return seen.text

        def _run(self, /, **arguments: Any) -> str:
            raise NotImplementedError("A session is asynchronous. Use ainvoke.")

    return Guarded(name=spec.name, description=spec.description, args_schema=spec.input_schema, handle_tool_error=True)


async def answer(model: BaseChatModel, session: capgate.Session, task: str) -> str:
    tools = [guarded_tool(session, spec) for spec in await session.list_tools()]
    with_tools = model.bind_tools(tools)

    async def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
        await session.count_model_request()
        return {"messages": [await with_tools.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", think)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    state = await graph.compile().ainvoke({"messages": [HumanMessage(task)]})
    return str(state["messages"][-1].text)


class ScriptedModel(BaseChatModel):
    """Any chat model that calls tools can take its place."""

    offered: list[str] = []

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> "ScriptedModel":
        return ScriptedModel(offered=[convert_to_openai_tool(tool)["function"]["name"] for tool in tools])

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        results = [(each.status == "error", each.text) for each in messages if isinstance(each, ToolMessage)]
        if len(results) < len(story.CALLS):
            name, arguments = story.CALLS[len(results)]
            reply = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call-{len(results)}"}])
        else:
            reply = AIMessage(story.report(self.offered, results))
        return ChatResult(generations=[ChatGeneration(message=reply)])


if __name__ == "__main__":
    story.main(partial(answer, ScriptedModel()))
