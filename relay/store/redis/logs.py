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
from relay.store.redis.link import Argument, Link, milliseconds
from relay.store.redis.publisher import RUNNING_SECONDS, Copy, Publisher
from relay.store.values import StoreUnavailable

_WATCH_LEASE_SECONDS = 3 * WATCH_SECONDS
_SETTLED = "-"

# A chat's key holds its latest run's id, after a "-" once that is settled. Only a claim moves it
# to another run. ARGV: the id, whether settled, whether a claim, the key's life.
_POINT = f"""
local id, settled, before = ARGV[1], '{_SETTLED}' .. ARGV[1], redis.call('GET', KEYS[1])
if ARGV[3] == '1' or not before or before == id or before == settled then
  redis.call('SET', KEYS[1], (ARGV[2] == '1' or before == settled) and settled or id, 'PX', ARGV[4])
end
return before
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
            await asyncio.gather(self._publisher.publish_now(copy), self._point_chat(copy))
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
        log = (
            None
            if latest.decode().startswith(_SETTLED)
            else await self.find(owner, latest.decode())
        )
        return log if log and not log.settled else None

    async def settle(self, log: Log) -> None:
        await super().settle(log)
        if copy := self._publisher.copies.get(log.id):
            await self._point_chat(copy)
        elif log.chat:
            life = milliseconds(log.retention + RUNNING_SECONDS)
            await self._point([keys.chat(log.chat)], [log.id, 1, 0, life])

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

    async def _point_chat(self, copy: Copy) -> None:
        log = copy.log
        if not log.chat or self._chats.get(log.chat) is not log:
            return
        claim, copy.claimed = not copy.claimed, True
        try:
            arguments: list[Argument] = [log.id, int(log.settled), int(claim), copy.life()]
            before = (await self._point([keys.chat(log.chat)], arguments) or b"").decode()
            if claim and before and before != log.id and not before.startswith(_SETTLED):
                await self._stop_by_id(before)
        except StoreUnavailable:
            copy.claimed = not claim

    async def flush(self) -> None:
        with suppress(StoreUnavailable):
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
            else:
                self._count_watcher(message["from"], message["watching"])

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
