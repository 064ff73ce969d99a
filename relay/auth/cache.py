"""The cache of the request path, where a hit must cost no more than a dict's."""

from collections import OrderedDict
from time import time
from typing import Protocol, TypeVar

MAX_ENTRIES = 16_384


class Expiring(Protocol):
    @property
    def expires(self) -> float: ...


K = TypeVar("K")
V = TypeVar("V", bound=Expiring)


class Cache(OrderedDict[K, V]):
    """The oldest entry goes first. Readers use `get`, and check `expires` themselves."""

    def put(self, key: K, entry: V) -> None:
        self[key] = entry
        self.move_to_end(key)
        # Up to two go for each that comes, so the cache shrinks again after a rush.
        for _ in range(2):
            if self and (len(self) > MAX_ENTRIES or next(iter(self.values())).expires <= time()):
                self.popitem(last=False)
            else:
                break
