"""The bytes of one run, as this process holds them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from relay.model import Head, Outcome


@dataclass(slots=True)
class Budget:
    """The room that all of a process's logs share."""

    per_log: int
    free: int


def _nothing() -> None:
    pass


class Log:
    """Holds every byte from the first, or none at all: a replay never has a hole."""

    __slots__ = (
        "_budget",
        "chat",
        "data",
        "dropped",
        "ending",
        "head",
        "id",
        "listeners",
        "on_readers",
        "on_stop",
        "owner",
        "readers",
        "retention",
        "route",
        "settled",
        "size",
    )

    def __init__(self, stream_id: str, owner: str, budget: Budget) -> None:
        self.id = stream_id
        self.owner = owner
        self.route = self.chat = ""
        self.retention = 0.0
        self.head: Head | None = None
        self.data = bytearray()
        self.size = 0
        self.ending: Outcome | None = None
        self.dropped = False
        self.settled = False
        """Its chat has nothing more to replay."""
        self.readers = 0
        self.listeners: tuple[Callable[[], None], ...] = ()
        self.on_readers: Callable[[], None] = _nothing
        self.on_stop: Callable[[], None] = _nothing
        self._budget = budget

    def start(self, head: Head) -> None:
        self.head = head
        self._changed()

    def append(self, piece: bytes) -> None:
        budget, size = self._budget, len(piece)
        self.size += size
        if self.dropped:
            return
        if size > budget.free or self.size > budget.per_log:
            return self.drop()
        budget.free -= size
        self.data += piece
        for listener in self.listeners:
            listener()

    def end(self, outcome: Outcome) -> None:
        self.ending = outcome
        self.on_readers = self.on_stop = _nothing
        self._changed()

    def drop(self) -> None:
        self._budget.free += len(self.data)
        self.data, self.dropped = bytearray(), True
        self._changed()

    def discard(self) -> None:
        """Gives the room back, once the last reader has finished."""
        self.on_readers = self.discard if self.readers else _nothing
        if not self.readers:
            self.drop()

    def count_reader(self, change: int) -> None:
        self.readers += change
        self.on_readers()

    def listen(self, listener: Callable[[], None]) -> None:
        self.listeners += (listener,)

    def unlisten(self, listener: Callable[[], None]) -> None:
        self.listeners = tuple(each for each in self.listeners if each != listener)

    async def wait(self, condition: Callable[[], object], seconds: float) -> None:
        """Returns once `condition` holds, or after that long."""
        changed = asyncio.Event()
        self.listen(changed.set)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not condition():
                        await changed.wait()
                        changed.clear()
        finally:
            self.unlisten(changed.set)

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()
