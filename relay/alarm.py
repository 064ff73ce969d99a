"""A timer for deadlines that keep moving."""

from asyncio import TimerHandle, get_running_loop
from math import inf
from time import monotonic
from typing import Protocol

_TIMER_RESOLUTION = 0.001
# Deadlines further off than a second are rounded down to this, so that many share one timer.
_SHARED_STEP = 0.125

_timers: dict[float, tuple[TimerHandle, set["Alarm"]]] = {}


class Watched(Protocol):
    def check_deadlines(self, now: float) -> None: ...


class Alarm:
    """Has its owner check its deadlines no later than asked, and often earlier.

    A deadline that moves away costs nothing: the owner sees that it is early, and asks again.
    """

    __slots__ = ("_due", "_owner")

    def __init__(self, owner: Watched) -> None:
        self._owner: Watched | None = owner
        self._due = inf

    def no_later_than(self, due: float) -> None:
        if due >= self._due:
            return
        self._unset()
        now = monotonic()
        self._due = due = due - due % _SHARED_STEP if due - now > 1 else due
        if due not in _timers:
            delay = due - now + _TIMER_RESOLUTION
            _timers[due] = get_running_loop().call_later(delay, self._ring_all, due), set()
        _timers[due][1].add(self)

    def passed(self, due: float, now: float) -> bool:
        """Whether `due` has come. If not, the alarm is set for it."""
        if now < due:
            self.no_later_than(due)
        return now >= due

    def close(self) -> None:
        self._unset()
        self._owner, self._due = None, -inf

    def _unset(self) -> None:
        if self._due in _timers:
            timer, alarms = _timers[self._due]
            alarms.discard(self)
            if not alarms:
                timer.cancel()
                del _timers[self._due]

    def _ring(self, due: float) -> None:
        if self._owner and self._due == due:
            self._due = inf
            self._owner.check_deadlines(monotonic())

    @staticmethod
    def _ring_all(due: float) -> None:
        for alarm in _timers.pop(due)[1]:
            get_running_loop().call_soon(alarm._ring, due)
