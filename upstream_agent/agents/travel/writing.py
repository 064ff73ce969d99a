"""Gets one reply from a model: text for the user, or a block of code."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple, Protocol

from upstream_agent.agents.emitting import Emit
from upstream_agent.agents.meter import Usage
from upstream_agent.conversations import Said
from upstream_agent.events import Answer, CodeStarted, FinishReason, Restart, Thought, new_id
from upstream_agent.failures import MODEL_ATTEMPTS, MODEL_RETRY_PAUSE, ModelFailed

MAX_REPLY_CHARACTERS = 64_000

FEEDBACK = "[sandbox] "
"""Starts a message in which the agent, not the user, tells the model how its code went."""

_FENCE = "```"
_BLOCK = re.compile(r"```\w*[ \t]*\r?\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)


class Token(NamedTuple):
    text: str
    finish_reason: FinishReason = "stop"


class Writer(Protocol):
    """A model, real or scripted."""

    name: str

    @property
    def notice(self) -> str | None:
        """What the user must know about it."""

    def write(self, messages: Sequence[Said], usage: Usage) -> AsyncGenerator[Token, None]: ...


class Reply:
    """Streams text as the answer until a code fence shows that it was a preamble."""

    def __init__(self, emit: Emit) -> None:
        self.id = new_id("msg")
        self.text = ""
        self.has_code = False
        self.finish_reason: FinishReason = "stop"
        self._emit = emit
        self._sent = 0

    @property
    def code(self) -> str | None:
        """The block, if there is exactly one and the model finished its reply."""
        blocks: list[str] = _BLOCK.findall(self.text)
        return blocks[0].rstrip() if len(blocks) == 1 and self.finish_reason == "stop" else None

    def add(self, token: Token) -> None:
        self.text += token.text
        if token.finish_reason != "stop":
            self.finish_reason = token.finish_reason
        if len(self.text) > MAX_REPLY_CHARACTERS:
            raise ModelFailed("The model's reply is too long.", passing=False)
        if self.has_code:
            return
        if (fence := self.text.find(_FENCE, self._sent)) >= 0:
            self._start_code(preamble=self.text[:fence].strip())
        elif self.text[self._sent :].strip("` \t\r\n"):
            self.send(len(self.text.rstrip("`")))  # backticks may be the start of a fence

    def send(self, end: int) -> None:
        if end > self._sent:
            self._emit(Answer(self.text[self._sent : end], self.id))
            self._sent = end

    def withdraw(self) -> None:
        if self._sent or self.has_code:
            self._emit(Restart(self.id, "retry"))

    def _start_code(self, preamble: str) -> None:
        if self._sent:
            self._emit(Restart(self.id, "preamble"))
        if preamble:
            self._emit(Thought(preamble))
        self.id, self.has_code = new_id("msg"), True
        self._emit(CodeStarted(self.id))


async def get_reply(
    writer: Writer, messages: Sequence[Said], emit: Emit, usages: list[Usage]
) -> Reply:
    """Try again while the stream fails in a way that may pass."""
    attempt = 0
    while True:
        attempt, reply, usage = attempt + 1, Reply(emit), Usage(writer.name)
        usages.append(usage)
        try:
            async with aclosing(writer.write(messages, usage)) as tokens:
                async for token in tokens:
                    if token.text:
                        usage.saw_token()
                    reply.add(token)
            return reply
        except ModelFailed as failure:
            if attempt == MODEL_ATTEMPTS or not failure.passing:
                raise
        finally:
            usage.end()
        await asyncio.sleep(MODEL_RETRY_PAUSE * attempt)
        reply.withdraw()
