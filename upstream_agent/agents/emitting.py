"""Turns a run that emits events into a stream of them, fit for the client that asked."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace

from upstream_agent.events import Answer, Code, Event, Events, Message, Restart, Tool
from upstream_agent.failures import TurnFailed

Emit = Callable[[Event], None]

PREAMBLE_WAIT = 0.4
"""Seconds that a message waits, for a client without restarts, in case a tool call follows."""


async def emitted(run: Callable[[Emit], Coroutine[None, None, None]], restarts: bool) -> Events:
    """Yield what `run` emits, then raise what it raises. Closing the stream cancels the run."""
    queue = asyncio.Queue[Event | None]()
    task = asyncio.create_task(run(queue.put_nowait if restarts else _FinalText(queue.put_nowait)))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            yield event
        await task
    finally:
        task.cancel()
        # Shielded: Starlette cancels again at every await, which would abort the run's clean-up.
        await asyncio.shield(asyncio.gather(task, return_exceptions=True))


@dataclass
class _Text:
    unsent: list[Answer] = field(default_factory=list)
    waited: bool = False
    shown: bool = False
    whole: Message | None = None


class _FinalText:
    """For a client that only appends deltas: one message at a time, and none taken back."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._texts: dict[str, _Text] = {}
        self._separator = ""
        self._would_repeat = False  # shown text belongs to a generation that has not succeeded

    def __call__(self, event: Event) -> None:
        match event:
            case Answer():
                self._text(event.message_id).unsent.append(event)
            case Message(text=str(whole)):
                text = self._text(event.message_id)
                text.whole = event
                if not text.shown and "".join(part.delta for part in text.unsent) != whole:
                    text.unsent = [Answer(whole, event.message_id)]
            case Restart():
                self._would_repeat |= self._texts.pop(event.message_id, _Text()).shown
                if self._would_repeat and event.reason == "retry":
                    raise TurnFailed("answer_broke", "The answer broke off. Please ask again.")
            case _:
                self._would_repeat &= not isinstance(event, Tool | Code)
                self._emit(event)
        self._send()

    def _text(self, message_id: str) -> _Text:
        if message_id not in self._texts:
            text = self._texts[message_id] = _Text()
            asyncio.get_running_loop().call_later(PREAMBLE_WAIT, self._release, text)
        return self._texts[message_id]

    def _release(self, text: _Text) -> None:
        text.waited = True
        self._send()

    def _send(self) -> None:
        for message_id, text in list(self._texts.items()):
            if not (text.waited or text.whole):
                return
            for answer in text.unsent:
                prefix = "" if text.shown else self._separator
                self._emit(replace(answer, delta=prefix + answer.delta))
                text.shown, self._separator = True, "\n\n"
            text.unsent.clear()
            if not text.whole:
                return
            self._emit(text.whole)
            del self._texts[message_id]
