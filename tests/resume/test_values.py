import asyncio
import uuid

from relay.config.settings import StoreSettings
from relay.store.open import open_store


async def test_values(store):
    async with open_store(StoreSettings(**store)) as opened:
        values, key = opened.values, uuid.uuid4().hex
        assert values.shared == ("url" in store)
        assert not await values.replace(key, b"0", 60)
        assert await values.add(key, b"1", 60)
        assert not await values.add(key, b"2", 60)
        assert await values.get(key) == b"1"
        assert await values.replace(key, b"3", 60)
        assert await asyncio.gather(values.take(key), values.take(key)) in (
            [b"3", None],
            [None, b"3"],
        )
        await values.put(key, b"4", 0.01)
        await asyncio.sleep(0.05)
        assert await values.get(key) is None
