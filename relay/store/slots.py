"""Counting a tenant's streams and requests. This class is the interface, and the memory store."""

from collections import Counter, OrderedDict, deque
from dataclasses import dataclass
from time import monotonic

from relay.errors import RelayError

RATE_WINDOW = 60


@dataclass(eq=False, slots=True)
class Slot:
    """One stream's claim. A limit of 0 is no limit. `user` is unique across tenants."""

    tenant: str
    user: str
    streams_per_tenant: int
    streams_per_user: int
    requests_per_minute: int
    taken_at: float = 0


class LimitReached(RelayError):
    def __init__(self, setting: str, retry_after: float = 1) -> None:
        self.setting = setting
        self.retry_after = retry_after


class Slots:
    def __init__(self) -> None:
        self._tenants: Counter[str] = Counter()
        self._users: Counter[str] = Counter()
        # Each tenant's requests within the window; the longest idle tenant comes first.
        self._requests: OrderedDict[str, deque[float]] = OrderedDict()

    async def take(self, slot: Slot) -> None:
        """Raises LimitReached, and then counts nothing."""
        if 0 < slot.streams_per_tenant <= self._tenants[slot.tenant]:
            raise LimitReached("streams_per_tenant")
        if 0 < slot.streams_per_user <= self._users[slot.user]:
            raise LimitReached("streams_per_user")
        if slot.requests_per_minute:
            self._count_request(slot)
        self._tenants[slot.tenant] += 1
        self._users[slot.user] += 1

    async def release(self, slot: Slot) -> None:
        for counter, key in ((self._tenants, slot.tenant), (self._users, slot.user)):
            counter[key] -= 1
            if not counter[key]:
                counter.pop(key)

    def _count_request(self, slot: Slot) -> None:
        slot.taken_at = now = monotonic()
        since = now - RATE_WINDOW
        while self._requests:
            idlest = next(iter(self._requests.values()))
            if idlest and idlest[-1] > since:
                break
            self._requests.popitem(last=False)
        times = self._requests.setdefault(slot.tenant, deque())
        while times and times[0] <= since:
            times.popleft()
        if len(times) >= slot.requests_per_minute:
            raise LimitReached("requests_per_minute", times[-slot.requests_per_minute] - since)
        times.append(now)
        self._requests.move_to_end(slot.tenant)

    def _uncount_request(self, slot: Slot) -> None:
        times = self._requests.get(slot.tenant)
        if times and slot.taken_at in reversed(times):
            times.remove(slot.taken_at)
