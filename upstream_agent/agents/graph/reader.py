"""Reads the items of `astream(stream_mode=["updates", "messages"], subgraphs=True)`."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from pydantic_core import from_json

from upstream_agent.agents.graph.draft import Draft
from upstream_agent.agents.graph.watcher import Generation, Watcher, task_of
from upstream_agent.calls import Call
from upstream_agent.encoding import to_json
from upstream_agent.events import Event, FinishReason, Interrupt, new_id

UNPARSEABLE = "The arguments are not valid JSON."

_FINISH_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "content_filter": "content_filter",
    "refusal": "content_filter",
    "safety": "content_filter",
}


def finish_reason(message: BaseMessage) -> FinishReason:
    """Why the model stopped, under whichever name its provider uses."""
    metadata = message.response_metadata
    reason = (
        metadata.get("finish_reason")
        or metadata.get("stop_reason")
        or (metadata.get("incomplete_details") or {}).get("reason")
    )
    return _FINISH_REASONS.get(str(reason).lower(), "stop")


class Reader:
    def __init__(
        self, watcher: Watcher, answer_nodes: Collection[str] | None, skip_nodes: Collection[str]
    ) -> None:
        self._watcher = watcher
        self._answer_nodes = answer_nodes
        self._skip_nodes = skip_nodes
        self._drafts: dict[Generation, Draft] = {}
        self._calls: dict[str, Call] = {}
        self._interrupts: dict[str, Interrupt] = {}
        self._finish_reason: FinishReason = "stop"
        self._last_text = ""

    def read(self, namespace: tuple[str, ...], mode: str, payload: Any) -> Iterator[Event]:
        for generation in [generation for generation in self._drafts if generation.failed]:
            yield from self._drafts.pop(generation).withdraw("retry")
        if mode == "messages":
            message, metadata = payload
            yield from self._message(message, task_of(metadata))
            return
        for node, update in payload.items():
            if node != "__interrupt__":
                yield from self._node_ended("|".join((*namespace, f"{node}:")), update)
            elif update:  # a subgraph's interrupt comes again at each level
                self._interrupts |= {each.id: Interrupt(each.id, each.value) for each in update}
            else:  # a breakpoint, such as interrupt_before
                self._interrupts[""] = Interrupt(new_id("int"), None)

    def end(self) -> Iterator[Event]:
        for generation in list(self._drafts):
            yield from self._settle(generation)
        for call in [call for call in self._calls.values() if call.args is None]:
            yield self._calls.pop(call.id).failed(UNPARSEABLE)
        yield from self._interrupts.values()

    @property
    def finish_reason(self) -> FinishReason:
        return "interrupt" if self._interrupts else self._finish_reason

    def _message(self, message: BaseMessage, task: str) -> Iterator[Event]:
        nodes = {part.partition(":")[0] for part in task.split("|")}
        if task in self._watcher.tasks_inside_tools or not nodes.isdisjoint(self._skip_nodes):
            return
        if isinstance(message, ToolMessage):
            yield from self._node_ended(task, None)  # in case one node both calls and answers
            yield self._result(message)
        elif isinstance(message, AIMessage):
            generation = self._watcher.by_message.get(message.id)
            if generation and (generation.inside_tool or generation.failed):
                return
            answers = self._answer_nodes is None or not nodes.isdisjoint(self._answer_nodes)
            draft = self._drafts.setdefault(generation or Generation(task), Draft(task, answers))
            if generation and isinstance(message, AIMessageChunk):
                yield from draft.add(message)
            else:
                draft.whole = message

    def _node_ended(self, task_prefix: str, update: Any) -> Iterator[Event]:
        for task in [task for task in self._watcher.written if task.startswith(task_prefix)]:
            yield from self._written(self._watcher.written.pop(task), task)
        ended = [
            generation
            for generation, draft in self._drafts.items()
            if draft.whole and draft.task.startswith(task_prefix)
        ]
        returned = {message.id: message for message in _ai_messages(update)}
        for generation in ended:
            draft = self._drafts[generation]
            draft.whole = returned.get(draft.merged().id, draft.whole)
        if len(ended) > 1 and returned:
            model, copy = (self._drafts[generation] for generation in ended[-2:])
            if not ended[-1].usage.ended and model.merged().id not in returned:
                # The node wrapped the model's reply in a new message: it is one answer, not two.
                model.whole = copy.whole
                del self._drafts[ended.pop()]
        for generation in ended:
            yield from self._settle(generation)

    def _written(self, message: AIMessage, task: str) -> Iterator[Event]:
        if any(draft.task == task for draft in self._drafts.values()):
            return  # it wraps the model's reply
        yield from self._message(message, task)
        if not any(draft.task == task and draft.answers for draft in self._drafts.values()):
            self._last_text = str(message.text)  # left out, and must not return as a copy

    def _settle(self, generation: Generation) -> Iterator[Event]:
        draft = self._drafts.pop(generation)
        message = draft.merged()
        requests = [(call, call["args"]) for call in message.tool_calls]
        calls = [
            Call(call["name"] or "unknown", args, call["id"] or new_id("call"), started=None)
            for call, args in (*requests, *((call, None) for call in message.invalid_tool_calls))
        ]
        if draft.answers and not calls:
            if message.text == self._last_text and not (draft.chunks or generation.usage.ended):
                return  # no model wrote it: a node handed on what had been said
            self._last_text = str(message.text)
        self._calls |= {call.id: call for call in calls}
        if calls or draft.answers:
            reason = finish_reason(message)
            self._finish_reason = "tool_calls" if calls and reason == "stop" else reason
        yield from draft.settle(calls)

    def _result(self, message: ToolMessage) -> Event:
        run = self._watcher.tool_runs.pop(message.tool_call_id, None)
        call = self._calls.pop(message.tool_call_id, None) or Call(  # made before an interrupt
            message.name or "unknown", run.input if run else None, message.tool_call_id
        )
        if not self._calls and self._finish_reason == "tool_calls":
            self._finish_reason = "stop"
        text = str(message.text)
        if not text and isinstance(message.content, list):
            text = to_json(message.content)
        output: Any = text
        if text.startswith(("{", "[")):
            with suppress(ValueError):
                output = from_json(text.encode())
        result = call.failed(text) if message.status == "error" else call.returned(output)
        return replace(result, observation=text, duration_ms=run.duration_ms if run else None)


def _ai_messages(update: Any) -> Iterator[AIMessage]:
    """An update may be None, a dict of channels, or a list of such dicts."""
    if isinstance(update, AIMessage):
        yield update
    elif isinstance(update, dict | list | tuple):
        for value in update.values() if isinstance(update, dict) else update:
            yield from _ai_messages(value)
