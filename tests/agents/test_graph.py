"""`graph_events` over graphs that other people might write."""

import asyncio
import json

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, interrupt

from tests.agents.frames import collect
from upstream_agent.agents.graph.stream import graph_events
from upstream_agent.events import Answer, Thought

QUESTION = {"messages": [("user", "Hi"), ("assistant", "An old answer."), ("user", "Well?")]}


class Model(BaseChatModel):
    """Streams one list of steps per call: text, chunks, errors to raise, things to await."""

    replies: list
    _llm_type = "scripted"

    def _generate(self, *args, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self.replies.pop(0))])

    async def _astream(self, *args, **kwargs):
        for step in self.replies.pop(0):
            if isinstance(step, Exception):
                raise step
            if callable(step):
                await step()
            else:
                chunk = step if isinstance(step, AIMessageChunk) else AIMessageChunk(step)
                yield ChatGenerationChunk(message=chunk)


def calls(name, args="{}", id="c1", index=0):
    chunk = {"name": name, "args": args, "id": id, "index": index}
    return AIMessageChunk("", tool_call_chunks=[chunk])


def speaking(model):
    async def node(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return node


def says(*replies):
    return speaking(Model(replies=list(replies)))


def chain(**nodes):
    builder = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile()


def react(replies, *tools, saver=None, **options):
    builder = StateGraph(MessagesState)
    builder.add_node("大脑", says(*replies))
    builder.add_node("hands", ToolNode(tools, **options))
    builder.add_edge(START, "大脑").add_edge("hands", "大脑")
    builder.add_conditional_edges("大脑", tools_condition, {"tools": "hands", "__end__": "__end__"})
    return builder.compile(saver)


async def run(graph, input=QUESTION, config=None, restarts=True, **options):
    return await collect(graph_events(graph, input, config, restarts=restarts, **options))


@tool
async def double(n: int) -> dict:
    """Double a number."""
    return {"result": 2 * n}


@tool
async def explode() -> str:
    """Fail."""
    raise RuntimeError("password=hunter2")


async def test_a_preamble_is_withdrawn_and_becomes_the_thought():
    frames = await run(react([["Let me ", "see.", calls("double", '{"n":2}')], ["4"]], double))
    assert frames.outline == "answer restart thought tool answer message stats done"
    assert frames.one("restart")["reason"] == "preamble"
    assert frames.one("thought")["content"] == "Let me see."
    assert frames.text == frames.one("message")["text"] == "4"
    assert frames.one("done")["finish_reason"] == "stop"


async def test_a_client_without_restarts_never_sees_a_quick_preamble(monkeypatch):
    monkeypatch.setattr("upstream_agent.agents.emitting.PREAMBLE_WAIT", 60)
    graph = react([["Let me see.", calls("double", '{"n":2}')], ["4"]], double)
    frames = await run(graph, restarts=False)
    assert frames.outline == "thought tool answer message stats done"
    assert frames.text == "4"


async def test_a_slow_preamble_stays_apart_from_the_answer():
    shown = asyncio.Event()
    graph = react([["Hm.", shown.wait, calls("double", '{"n":2}')], ["4"]], double)
    deltas = []
    async for event in graph_events(graph, QUESTION):
        assert event.type != "restart"
        if isinstance(event, Answer):
            deltas.append(event.delta)
            shown.set()
    assert deltas == ["Hm.", "\n\n4"]


async def test_ids_pair_parallel_calls_with_their_results():
    both = [calls("double", '{"n":1}', "a"), calls("double", '{"n":5}', "b", 1)]
    frames = await run(react([both, ["ok"]], double))
    assert {f["id"]: f["args"] for f in frames.of("thought")} == {"a": {"n": 1}, "b": {"n": 5}}
    results = {f["id"]: (f["input"], f["output"]) for f in frames.of("tool")}
    assert results == {"a": ({"n": 1}, {"result": 2}), "b": ({"n": 5}, {"result": 10})}
    for frame in frames.of("tool"):
        assert json.loads(frame["observation"]) == frame["output"]
        assert frame["duration_ms"] >= 0


@pytest.mark.parametrize("inner", ["model", "graph"])
async def test_models_inside_tools_stay_hidden(inner):
    @tool
    async def research() -> str:
        """Ask another model."""
        if inner == "model":
            await Model(replies=[["SECRET"]]).ainvoke("?")
        else:
            replies = [["SECRET", calls("double", '{"n":1}', "SECRET")], ["SECRET"]]
            await react(replies, double).ainvoke(QUESTION)
        return "found"

    frames = await run(react([[calls("research")], ["ok"]], research))
    assert "SECRET" not in str(frames)
    assert frames.outline == "thought tool answer message stats done"


async def test_a_node_may_use_a_tool_and_then_answer():
    @tool
    async def rewrite() -> str:
        """Ask another model."""
        return (await Model(replies=[["SECRET"]]).ainvoke("?")).text

    async def node(state):
        await rewrite.ainvoke({})
        return await says(["ok"])(state)

    assert (await run(chain(node=node))).text == "ok"


@pytest.mark.parametrize("choice", [{"skip_nodes": {"router"}}, {"answer_nodes": {"team"}}])
async def test_nodes_are_chosen_by_name_and_a_subgraph_answers_once(choice):
    graph = chain(router=says(["billing"]), idle=lambda _: None, team=chain(x=says(["o", "k"])))
    frames = await run(graph, **choice)
    assert frames.outline == "answer message stats done"
    assert [frame["delta"] for frame in frames.of("answer")] == ["o", "k"]


async def test_block_lists_part_into_reasoning_and_text():
    blocks = [
        {"type": "reasoning", "reasoning": "Two and ", "index": 0},
        {"type": "thinking", "thinking": "two.", "index": 1},
        {"type": "text", "text": "Four", "index": 2},
    ]
    frames = await run(chain(model=says([[block] for block in blocks])))
    assert frames.outline == "thought answer message stats done"
    assert (frames.one("thought")["content"], frames.text) == ("Two and two.", "Four")


async def test_messages_that_were_not_streamed_are_answers_too():
    whole = Model(replies=[AIMessage("One.")], disable_streaming=True)
    graph = chain(a=speaking(whole), b=lambda _: {"messages": [AIMessage("Two.")]})
    assert (await run(graph, restarts=False)).text == "One.\n\nTwo."


async def test_a_reply_that_its_node_rewraps_is_one_message():
    async def node(state):
        reply = await Model(replies=[["o", "k"]]).ainvoke("?")
        return {"messages": [AIMessage(reply.text + "!")]}

    frames = await run(chain(node=node))
    assert (frames.text, frames.one("message")["text"]) == ("ok", "ok!")


async def test_parallel_nodes_do_not_interleave_for_a_client_that_only_appends(monkeypatch):
    monkeypatch.setattr("upstream_agent.agents.emitting.PREAMBLE_WAIT", 0)
    meet = asyncio.Barrier(2).wait
    builder = StateGraph(MessagesState)
    for name in "ab":
        builder.add_node(name, says([name, meet, name, meet, name])).add_edge(START, name)
    frames = await run(builder.compile(), restarts=False)
    assert sorted(frames.text.split("\n\n")) == ["aaa", "bbb"]


async def test_a_handled_tool_error_is_a_result():
    frames = await run(react([[calls("explode")], ["Sorry"]], explode, handle_tool_errors="No."))
    assert frames.one("tool")["error"] == frames.one("tool")["observation"] == "No."
    assert frames.text == "Sorry"


async def test_an_unhandled_one_closes_the_call_and_says_nothing_private():
    frames = await run(react([[calls("explode")]], explode))
    assert frames.outline == "thought tool error done"
    assert frames.one("done")["finish_reason"] == "error"
    assert "hunter2" not in str(frames)


async def test_unparseable_arguments_are_a_failed_call():
    frames = await run(react([[calls("double", "n=2")]], double))
    assert frames.outline == "thought tool stats done"
    assert "not valid JSON" in frames.one("tool")["error"]


@pytest.mark.parametrize("how", ["node", "fallback"])
async def test_a_retried_stream_is_withdrawn_first(how):
    seen = asyncio.Event()
    model = Model(replies=[["Wro", seen.wait, ConnectionError()], ["Right"]])
    builder = StateGraph(MessagesState).add_edge(START, "model")
    if how == "node":
        policy = RetryPolicy(initial_interval=0.01, jitter=False)
        builder.add_node("model", speaking(model), retry_policy=policy)
    else:
        builder.add_node("model", speaking(model.with_fallbacks([model])))
    frames = await collect(graph_events(builder.compile(), QUESTION, restarts=True), seen)
    assert frames.outline == "answer restart answer message stats done"
    assert (frames.one("restart")["reason"], frames.text) == ("retry", "Right")


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"finish_reason": "length"}, "length"),
        ({"stop_reason": "max_tokens"}, "length"),
        ({"finish_reason": "SAFETY"}, "content_filter"),
        ({"stop_reason": "end_turn"}, "stop"),
    ],
)
async def test_the_finish_reason_is_the_models(metadata, reason):
    graph = chain(model=says([AIMessageChunk("x", response_metadata=metadata)]))
    assert (await run(graph)).one("done")["finish_reason"] == reason


async def test_a_call_left_for_the_client_finishes_as_tool_calls():
    frames = await run(chain(model=says([calls("double")])))
    assert frames.one("done")["finish_reason"] == "tool_calls"


async def test_an_interrupt_in_a_subgraph_comes_once_and_resumes():
    @tool
    async def wire(amount: int) -> str:
        """Send money."""
        return interrupt("Sure?")

    builder = StateGraph(MessagesState).add_edge(START, "team")
    builder.add_node("team", react([[calls("wire", '{"amount":5}')], ["Sent"]], wire))
    graph, config = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    frames = await run(graph, config=config)
    assert frames.outline == "thought interrupt stats done"
    assert frames.one("interrupt")["value"] == "Sure?"
    assert frames.one("done")["finish_reason"] == "interrupt"

    frames = await run(graph, Command(resume="yes"), config)
    assert frames.outline == "tool answer message stats done"
    result = frames.one("tool")
    assert (result["id"], result["input"], result["output"]) == ("c1", {"amount": 5}, "yes")


async def test_an_endless_loop_ends_in_an_error():
    graph = react([[calls("double", '{"n":1}', f"c{n}")] for n in range(9)], double)
    frames = await run(graph, config={"recursion_limit": 4})
    assert frames.one("error")["code"] == "too_many_steps"


async def test_closing_the_stream_cancels_a_running_tool():
    started, cancelled = asyncio.Event(), asyncio.Event()

    @tool
    async def forever() -> None:
        """Never end."""
        started.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    events = graph_events(react([[calls("forever")]], forever), QUESTION)
    assert isinstance(await anext(events), Thought)
    await started.wait()
    await events.aclose()
    assert cancelled.is_set()


@pytest.mark.parametrize("reply", [{"role": "assistant", "content": "Hi."}, ("ai", "Hi.")])
async def test_a_message_written_as_a_dict_or_a_pair_is_an_answer(reply):
    greeter = chain(greet=lambda _: {"messages": [reply]})
    for graph in (greeter, chain(team=greeter)):
        assert (await run(graph)).text == "Hi."
        assert (await run(graph, skip_nodes={"greet"})).text == ""


async def test_history_that_a_node_hands_back_is_no_answer():
    builder = StateGraph(dict).add_edge(START, "echo")
    builder.add_node("echo", lambda state: {"messages": [*state["messages"], ("ai", "New.")]})
    builder.add_node("again", lambda state: state).add_edge("echo", "again")
    assert (await run(builder.compile())).text == "New."


@pytest.mark.parametrize("wrap", [AIMessage, lambda text: ("ai", text)], ids=["message", "pair"])
async def test_a_copy_of_a_subgraphs_answer_is_not_said_again(wrap):
    async def delegate(state):
        result = await chain(worker=says(["o", "k"])).ainvoke(state)
        return {"messages": [wrap(result["messages"][-1].text)]}

    assert (await run(chain(delegate=delegate))).text == "ok"


@pytest.mark.parametrize("choice", [{"skip_nodes": "router"}, {"answer_nodes": "team"}])
async def test_one_name_needs_no_set(choice):
    assert (await run(chain(router=says(["billing"]), team=says(["ok"])), **choice)).text == "ok"


async def test_thinking_may_itself_be_a_list_of_blocks():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    frames = await run(chain(model=says([[thinking], "Four"])))
    assert (frames.one("thought")["content"], frames.text) == ("Hm.", "Four")


async def test_a_result_with_no_text_still_shows():
    @tool
    async def search() -> list:
        """Find nothing."""
        return []

    assert (await run(react([[calls("search")], ["ok"]], search))).one("tool")["output"] == []
