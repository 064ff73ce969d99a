"""Keeps copies of another process's logs up to date, all over one connection."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from relay.model import Outcome
from relay.store.log import Budget, Log
from relay.store.redis import entries, keys
from relay.store.redis.link import Link, milliseconds
from relay.store.values import StoreUnavailable

# How long an owner may show no sign of life before its runs count as broken.
PATIENCE_SECONDS = 6
WATCH_SECONDS = 1
# A log that is newly followed joins the next read, so none may block for long.
_BLOCK_SECONDS = 0.05
_UNREAD_SECONDS = 4
_PAGE = 1000

Entry = tuple[bytes, dict[bytes, bytes]]


class _Followed:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.position: entries.Position = (0, 0)
        self.cursor = b"0-0"
        self.wanted_at = monotonic()
        self.catching_up = asyncio.Lock()

    def apply(self, received: list[Entry]) -> None:
        for entry_id, fields in received:
            at = entries.position(entry_id)
            if at > self.position and not self.log.ending:
                self.position, self.cursor = at, entry_id
                entries.apply(self.log, at, fields)


class Follower:
    def __init__(
        self, link: Link, node: str, budget: Budget, tell: Callable[[list[str]], Awaitable[None]]
    ) -> None:
        """`tell` lets the owner know which of its runs have readers here."""
        self._link = link
        self._node = node
        self._budget = budget
        self._tell = tell
        self._followed: dict[bytes, _Followed] = {}
        self._alive_at = monotonic()
        self._watch_at = 0.0

    async def find(self, owner: str, stream_id: str) -> Log:
        key = keys.log(owner, stream_id).encode()
        followed = self._followed.get(key)
        if not followed:
            followed = self._followed[key] = _Followed(Log(stream_id, owner, self._budget))
            followed.log.on_readers = self._watch_soon
        async with followed.catching_up:
            while True:
                followed.wanted_at = monotonic()
                page = await self._link.call(
                    lambda: self._link.redis.xrange(key, followed.cursor, count=_PAGE)
                )
                followed.apply(page)
                if len(page) < _PAGE:
                    return followed.log

    def _watch_soon(self) -> None:
        self._watch_at = 0

    async def run(self) -> None:
        """Returns when nothing is left to follow."""
        while self._followed:
            with suppress(StoreUnavailable):
                if monotonic() >= self._watch_at:
                    await self._watch()
                await self._read()
            if not self._link.up.is_set():
                await asyncio.sleep(_BLOCK_SECONDS)

    async def _read(self) -> None:
        cursors = {key: each.cursor for key, each in self._followed.items() if not each.log.ending}
        if not cursors:
            return await asyncio.sleep(_BLOCK_SECONDS)
        block = milliseconds(_BLOCK_SECONDS)
        streams = await self._link.call(
            lambda: self._link.redis.xread(cursors, _PAGE, block), blocks_for=_BLOCK_SECONDS
        )
        for key, received in streams or ():
            if followed := self._followed.get(key):
                followed.apply(received)

    async def _watch(self) -> None:
        now = monotonic()
        self._watch_at = now + WATCH_SECONDS
        for key, followed in list(self._followed.items()):
            log = followed.log
            if not log.readers and now - followed.wanted_at > _UNREAD_SECONDS:
                del self._followed[key]
                log.drop()
        logs = (each.log for each in self._followed.values())
        watched = [log.id for log in logs if log.readers and not log.ending]
        if not watched:
            self._alive_at = now  # an owner with no runs shows no life
        lost = now - self._alive_at > PATIENCE_SECONDS
        try:
            await self._tell(watched)
            if await self._link.call(lambda: self._link.redis.exists(keys.alive(self._node))):
                self._alive_at, lost = now, False
        finally:
            if lost:
                self._alive_at = now  # whoever asks again gets the same patience
                self.give_up(watched)

    def give_up(self, stream_ids: list[str]) -> None:
        """Readers get what was stored, then a cut. Should the owner return, they can ask again."""
        given_up = set(stream_ids)
        for key, followed in list(self._followed.items()):
            log = followed.log
            if log.id in given_up and not log.ending:
                del self._followed[key]
                log.settled = True  # in this copy alone: the ending is a guess, and settles no chat
                log.end(Outcome.UPSTREAM_BROKE)
                log.discard()
