"""Finding a run's log by its id or its chat. This class is the interface, and the memory store."""

import asyncio
import secrets
from collections import OrderedDict

from relay.config.settings import StoreSettings
from relay.store.log import Budget, Log

NODE_ID_SIZE = 12
STREAM_ID_SIZE = NODE_ID_SIZE + 32
MAX_FINISHED_RUNS = 50_000
STOP_SECONDS = 3


class Logs:
    """To anyone but its owner, a log does not exist. `owner` and `chat` are opaque keys."""

    lag = 0.0
    """How far a log that is found may be behind what its first client has already seen."""

    def __init__(self, settings: StoreSettings) -> None:
        self.node = secrets.token_hex(NODE_ID_SIZE // 2)
        """This process. A stream's id starts with it."""
        self._budget = Budget(settings.max_stream_log, settings.max_total_log)
        self._logs: dict[str, Log] = {}
        self._chats: dict[str, Log] = {}
        self._finished: OrderedDict[Log, asyncio.TimerHandle] = OrderedDict()

    def new(self, owner: str) -> Log:
        return Log(self.node + secrets.token_hex(16), owner, self._budget)

    async def register(self, log: Log) -> None:
        """Makes the log findable, and stops its chat's earlier run. Never fails."""
        self._logs[log.id] = log
        if log.chat:
            if earlier := self._chats.get(log.chat):
                earlier.settled = True
                earlier.on_stop()
            self._chats[log.chat] = log

    def retire(self, log: Log) -> None:
        """Keeps an ended log for its retention."""
        loop = asyncio.get_running_loop()
        # However short that is, a shared store needs a moment to get the end.
        self._finished[log] = loop.call_later(max(log.retention, self.lag / 2), self._forget, log)
        if len(self._finished) > MAX_FINISHED_RUNS:
            self._forget(next(iter(self._finished)))

    def _forget(self, log: Log) -> None:
        self._finished.pop(log).cancel()
        self._logs.pop(log.id, None)
        if self._chats.get(log.chat) is log:
            del self._chats[log.chat]
        log.discard()

    async def find(self, owner: str, stream_id: str) -> Log | None:
        log = self._logs.get(stream_id)
        return log if log and log.owner == owner else None

    async def find_chat(self, owner: str, chat: str) -> Log | None:
        """The chat's latest run, unless that is settled."""
        log = self._chats.get(chat)
        return log if log and not log.settled else None

    async def settle(self, log: Log) -> None:
        """From now on `find_chat` passes this run over."""
        log.settled = True

    async def stop(self, log: Log) -> None:
        """Ends and settles the run, wherever it is."""
        await self._ask_to_stop(log)
        await self.settle(log)
        await log.wait(lambda: log.ending, STOP_SECONDS)

    async def _ask_to_stop(self, log: Log) -> None:
        log.on_stop()
