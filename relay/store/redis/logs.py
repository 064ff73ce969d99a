"""Logs, shared through Redis. A process serves its own runs from memory, whatever Redis does."""

import asyncio
from contextlib import suppress
from functools import partial
from time import monotonic

import orjson

from relay.config.settings import StoreSettings
from relay.store.log import Log
from relay.store.logs import Logs
from relay.store.redis import keys
from relay.store.redis.follower import WATCH_SECONDS, Follower
from relay.store.redis.link import Link, milliseconds
from relay.store.redis.publisher import RUNNING_SECONDS, Copy, Publisher
from relay.store.values import StoreUnavailable

_WATCH_LEASE_SECONDS = 3 * WATCH_SECONDS
_LAST_FLUSH_SECONDS = 3

# A chat's key names its latest run: "RANK ID SETTLED". The rank is when the run started, raised
# if need be for one that starts now, so that neither clocks nor late writes can reorder runs.
# ARGV: those three, whether it starts now, the key's life. Returns the rank, and any run to stop.
_POINT = """
local rank, id, settled = tonumber(ARGV[1]), ARGV[2], ARGV[3]
local stored = redis.call('GET', KEYS[1]) or '-1 none 1'
local other_rank, other, other_settled = string.match(stored, '(%S+) (%S+) (%S+)')
if other == id then
  rank, settled = math.max(rank, other_rank), math.max(settled, other_settled)
elseif ARGV[4] == '1' then
  rank = math.max(rank, other_rank + 1)
elseif rank <= tonumber(other_rank) then
  return {rank, settled == '0' and id or ''}
end
redis.call('SET', KEYS[1], string.format('%.0f %s %s', rank, id, settled), 'PX', ARGV[5])
return {rank, other ~= id and other_settled == '0' and other or ''}
"""
_SEND = "redis.call('RPUSH', KEYS[1], ARGV[1]) redis.call('EXPIRE', KEYS[1], 10)"


class RedisLogs(Logs):
    lag = 2.0

    def __init__(self, settings: StoreSettings, link: Link) -> None:
        super().__init__(settings)
        self._link = link
        self._point, self._send = link.script(_POINT), link.script(_SEND)
        self._publisher = Publisher(link, self.node, self._renew_chat)
        self._followers: dict[str, Follower] = {}
        self._watchers: dict[str, tuple[set[Log], asyncio.TimerHandle]] = {}
        link.repeat(self._receive)

    async def register(self, log: Log) -> None:
        await super().register(log)
        copy = self._publisher.add(log)
        if log.chat:
            await asyncio.gather(
                self._publisher.publish_now(copy), self._point_chat(copy, starts_now=True)
            )
        else:
            await self._publisher.publish_now(copy)

    def retire(self, log: Log) -> None:
        copy = self._publisher.copies[log.id]
        copy.ended_at = monotonic()
        self._renew_chat(copy)
        super().retire(log)

    def _forget(self, log: Log) -> None:
        self._publisher.remove(log)
        super()._forget(log)

    async def find(self, owner: str, stream_id: str) -> Log | None:
        node = keys.node_of(stream_id)
        if node == self.node:
            return await super().find(owner, stream_id)
        # First, so that made-up ids cost no connection of their own.
        if not await self._link.call(lambda: self._link.redis.exists(keys.log(owner, stream_id))):
            return None
        if node not in self._followers:
            tell = partial(self._tell_watching, node)
            self._followers[node] = Follower(self._link, node, self._budget, tell)
            self._link.spawn(self._follow(node))
        return await self._followers[node].find(owner, stream_id)

    async def _follow(self, node: str) -> None:
        try:
            await self._followers[node].run()
        finally:
            del self._followers[node]

    async def find_chat(self, owner: str, chat: str) -> Log | None:
        local = self._chats.get(chat)
        try:
            latest = await self._link.call(lambda: self._link.redis.get(keys.chat(chat)))
        except StoreUnavailable:
            if not local:
                raise
            latest = None
        copy = local and self._publisher.copies.get(local.id)
        if not latest or (copy and not copy.claimed):
            return await super().find_chat(owner, chat)
        _, stream_id, settled = latest.decode().split()
        log = await self.find(owner, stream_id) if settled == "0" else None
        return log if log and not log.settled else None

    async def settle(self, log: Log) -> None:
        await super().settle(log)
        if copy := self._publisher.copies.get(log.id):
            await self._point_chat(copy)
        elif log.chat:
            life = milliseconds(log.retention + RUNNING_SECONDS)
            await self._point([keys.chat(log.chat)], [0, log.id, 1, 0, life])

    async def _ask_to_stop(self, log: Log) -> None:
        await self._stop_by_id(log.id)

    async def _stop_by_id(self, stream_id: str) -> None:
        if keys.node_of(stream_id) != self.node:
            await self._tell(keys.node_of(stream_id), {"stop": stream_id})
        elif log := self._logs.get(stream_id):
            log.settled = True
            log.on_stop()

    def _renew_chat(self, copy: Copy) -> None:
        if copy.log.chat:
            self._link.spawn(self._point_chat(copy))

    async def _point_chat(self, copy: Copy, starts_now: bool = False) -> None:
        log = copy.log
        if not log.chat or self._chats.get(log.chat) is not log:
            return
        with suppress(StoreUnavailable):
            copy.rank, superseded = await self._point(
                [keys.chat(log.chat)],
                [copy.rank, log.id, int(log.settled), int(starts_now), copy.life()],
            )
            copy.claimed = True
            if superseded:
                await self._stop_by_id(superseded.decode())

    async def flush(self) -> None:
        """Sends Redis all that it still lacks, for a bounded time."""
        with suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(_LAST_FLUSH_SECONDS):
                await self._publisher.flush()
                while self._publisher.dirty:
                    await self._publisher.flush()

    # Messages between processes

    async def _tell(self, node: str, message: dict[str, object]) -> None:
        await self._send([keys.inbox(node)], [orjson.dumps(message)])

    async def _tell_watching(self, node: str, stream_ids: list[str]) -> None:
        await self._tell(node, {"from": self.node, "watching": stream_ids})

    async def _receive(self) -> None:
        inbox = keys.inbox(self.node)
        if item := await self._link.call(lambda: self._link.redis.blpop([inbox], 1), blocks_for=1):
            message = orjson.loads(item[1])
            if "stop" in message:
                await self._stop_by_id(message["stop"])
            elif "watching" in message:
                self._count_watcher(message["from"], message["watching"])
                # Such as a run that ended, and expired, while Redis was away.
                if unknown := [each for each in message["watching"] if each not in self._logs]:
                    await self._tell(message["from"], {"from": self.node, "unknown": unknown})
            elif follower := self._followers.get(message["from"]):
                follower.give_up(message["unknown"])

    def _count_watcher(self, node: str, stream_ids: list[str]) -> None:
        """Another process counts as one reader of each run that it follows, while it says so."""
        before: set[Log] = set()
        if node in self._watchers:
            before, lease = self._watchers.pop(node)
            lease.cancel()
        watched = {log for each in stream_ids if (log := self._logs.get(each))}
        for log in watched ^ before:
            log.count_reader(1 if log in watched else -1)
        if watched:
            loop = asyncio.get_running_loop()
            lease = loop.call_later(_WATCH_LEASE_SECONDS, self._count_watcher, node, [])
            self._watchers[node] = watched, lease
