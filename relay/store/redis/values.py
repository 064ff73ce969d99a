"""Values, in Redis."""

from relay.store.redis import keys
from relay.store.redis.link import Link, milliseconds


class RedisValues:
    shared = True

    def __init__(self, link: Link) -> None:
        self._call = link.call
        self._redis = link.redis

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self._call(lambda: self._redis.get(keys.value(key)))
        return value

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        await self._set(key, value, ttl)

    async def add(self, key: str, value: bytes, ttl: float) -> bool:
        return await self._set(key, value, ttl, nx=True)

    async def replace(self, key: str, value: bytes, ttl: float) -> bool:
        return await self._set(key, value, ttl, xx=True)

    async def take(self, key: str) -> bytes | None:
        value: bytes | None = await self._call(lambda: self._redis.getdel(keys.value(key)))
        return value

    async def _set(self, key: str, value: bytes, ttl: float, **condition: bool) -> bool:
        name, life = keys.value(key), milliseconds(ttl)
        return bool(await self._call(lambda: self._redis.set(name, value, px=life, **condition)))
