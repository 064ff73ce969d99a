"""The loop: the model writes a block, the sandbox runs it, until an exit ends the turn."""

from functools import partial

from cachetools import TTLCache

from upstream_agent.agents.emitting import Emit, emitted
from upstream_agent.agents.meter import Usage, stats
from upstream_agent.agents.travel.agency import Agency, Ledger
from upstream_agent.agents.travel.api import Api, prompt
from upstream_agent.agents.travel.sandbox import Sandbox
from upstream_agent.agents.travel.writing import FEEDBACK, Reply, Writer, get_reply
from upstream_agent.conversations import MAX_CONVERSATIONS, MAX_IDLE_SECONDS, Key, Said, Turn
from upstream_agent.events import Answer, Code, Done, Events, Exit, Message, Thought, new_id
from upstream_agent.failures import TurnFailed

MAX_REPLIES = 4

_DEFAULT_TEXT = {
    "booked": "Booked: {destination} on {date} for {traveller}, ${amount:,}. "
    "Your confirmation is {confirmation_id}.",
    "cancelled": "Cancelled: {reason}",
    "listen": "What would you like to do?",
}


class TravelAgent:
    def __init__(self, writer: Writer, sandbox: Sandbox, pace: float) -> None:
        self._writer = writer
        self._sandbox = sandbox
        self._pace = pace
        self._ledgers = TTLCache[Key, Ledger](MAX_CONVERSATIONS, MAX_IDLE_SECONDS)

    def __call__(self, turn: Turn) -> Events:
        return emitted(partial(self._take_turn, turn), turn.restarts)

    async def _take_turn(self, turn: Turn, emit: Emit) -> None:
        if turn.resume is not None:
            turn.take_waiting()  # refuses: this agent never interrupts
        if self._writer.notice:
            emit(Thought(self._writer.notice))
        ledger = self._ledgers[turn.key] = self._ledgers.get(turn.key) or Ledger()
        agency = Agency(ledger, turn.transcript.request_key(turn.question))
        messages = turn.messages
        usages: list[Usage] = []
        for _ in range(MAX_REPLIES):
            system = Said("system", prompt(ledger))
            reply = await get_reply(self._writer, [system, *messages], emit, usages)
            result = await self._act(reply, agency, emit)
            if isinstance(result, Exit):
                emit(result)
            if isinstance(result, Exit) or reply.finish_reason == "content_filter":
                emit(stats(usages))
                emit(Done(reply.finish_reason))
                return
            messages += [Said("assistant", reply.text), Said("user", FEEDBACK + result)]
        emit(stats(usages))
        raise TurnFailed("too_many_steps", f"The agent gave up after {MAX_REPLIES} tries.")

    async def _act(self, reply: Reply, agency: Agency, emit: Emit) -> Exit | str:
        """The turn's exit, or what to tell the model."""
        if not reply.has_code:
            if not reply.text.strip():
                return "The reply was empty."
            reply.send(len(reply.text))
            emit(Message(reply.id, reply.text))
            return Exit("listen", {})
        if (code := reply.code) is None:
            reply.withdraw()
            return "Nothing ran. Write exactly one complete ```python block."

        emit(Code(reply.id, code))
        api = Api(agency, emit, self._pace)
        try:
            outcome = await self._sandbox.run(code, api.functions())
        finally:
            await api.close()
        if api.exit is None:
            problem = "failed" if outcome.failed else "ended with no exit"
            return f"The block {problem}, so the user got none of its messages.\n{outcome.report}"

        if not any(message.text for message in api.messages):
            text = _DEFAULT_TEXT[api.exit.name].format(**api.exit.output)
            api.messages.insert(0, Message(new_id("msg"), text))
        for message in api.messages:
            if message.text:
                emit(Answer(message.text, message.message_id))
            emit(message)
        return api.exit
