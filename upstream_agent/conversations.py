"""Bounded, in-memory history, which only its owner can reach."""

from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, Protocol

from cachetools import TTLCache
from pydantic import Field

from upstream_agent.events import Answer, Done, Events, Message, Restart, Stats, new_id
from upstream_agent.failures import TurnFailed, guarded

MAX_CONVERSATIONS = 5_000
MAX_IDLE_SECONDS = 24 * 3600
MAX_HISTORY_MESSAGES = 40
MAX_HISTORY_CHARACTERS = 32_000
MAX_QUESTION_CHARACTERS = 16_000

ConversationId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]
RequestKey = tuple[int, str]


class Caller(Protocol):
    """Who is asking, as `relay.verify` reports it."""

    @property
    def idp(self) -> str: ...
    @property
    def tenant(self) -> str: ...
    @property
    def user(self) -> str: ...


class Key(NamedTuple):
    idp: str
    tenant: str
    user: str
    conversation_id: str


class Said(NamedTuple):
    """LangChain takes such a pair as a message."""

    role: Literal["system", "user", "assistant"]
    text: str


@dataclass
class Transcript:
    """The recent messages, and counts that outlive them."""

    messages: list[Said] = field(default_factory=list)
    turns: int = 0
    last_request: RequestKey = (0, "")

    def request_key(self, question: str) -> RequestKey:
        """Equal for a retry or a regenerate, and for the same question twice in a row."""
        return self.last_request if question == self.last_request[1] else (self.turns, question)

    def add(self, said: Said) -> None:
        if not said.text:
            return
        if said.role == "user":
            self.last_request = self.request_key(said.text)
            self.turns += 1
        # Half a surrogate pair, left as it is, would fail every later request to the model.
        text = said.text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        self.messages.append(said._replace(text=text[:MAX_QUESTION_CHARACTERS]))
        while self.messages and (
            len(self.messages) > MAX_HISTORY_MESSAGES
            or sum(len(text) for _, text in self.messages) > MAX_HISTORY_CHARACTERS
            or self.messages[0].role != "user"
        ):
            del self.messages[0]


@dataclass
class Conversation:
    transcript: Transcript = field(default_factory=Transcript)
    waiting: Any = None
    """What an agent needs to go on after an interrupt."""


@dataclass(frozen=True)
class Turn:
    """One request to an agent."""

    key: Key
    conversation: Conversation
    transcript: Transcript
    question: str
    restarts: bool
    resume: Any

    @property
    def messages(self) -> list[Said]:
        """The history, then the question."""
        return [*self.transcript.messages, Said("user", self.question)]

    def take_waiting(self) -> Any:
        """The interrupted run that `resume` answers. It can be taken once."""
        waiting, self.conversation.waiting = self.conversation.waiting, None
        if waiting is None:
            raise TurnFailed("nothing_to_resume", "Nothing is waiting for an answer. Ask again.")
        return waiting

    async def record(self, events: Events) -> Events:
        """Pass an agent's events on, and add the turn to the history unless it fails."""
        if self.resume is None:
            self.conversation.waiting = None
        texts: dict[str, list[str]] = {}
        async with aclosing(guarded(events)) as events:
            async for event in events:
                match event:
                    case Answer():
                        texts.setdefault(event.message_id, []).append(event.delta)
                    case Message(text=str(text)):
                        texts[event.message_id] = [text]
                    case Restart():
                        texts.pop(event.message_id, None)
                    case Stats():
                        event = replace(event, turns=self.transcript.turns + bool(self.question))
                    case Done():
                        if event.finish_reason != "error":
                            answer = "\n\n".join("".join(text) for text in texts.values())
                            self.transcript.add(Said("user", self.question))
                            self.transcript.add(Said("assistant", answer))
                        event = replace(event, conversation_id=self.key.conversation_id)
                yield event


class Conversations:
    """One agent's conversations. When it is full, the least recently used one is forgotten."""

    def __init__(self) -> None:
        self._all = TTLCache[Key, Conversation](MAX_CONVERSATIONS, MAX_IDLE_SECONDS)

    def turn(
        self,
        caller: Caller,
        conversation_id: str | None,
        question: str,
        *,
        restarts: bool = False,
        resume: Any = None,
        transcript: Transcript | None = None,
    ) -> Turn:
        """Begin a turn. A `transcript` that the client posted stands in for the stored one."""
        key = Key(caller.idp, caller.tenant, caller.user, conversation_id or new_id("conv"))
        conversation = self._all[key] = self._all.get(key) or Conversation()
        transcript = transcript or conversation.transcript
        return Turn(key, conversation, transcript, question, restarts, resume)
