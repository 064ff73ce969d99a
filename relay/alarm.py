"""A timer for deadlines that keep moving."""

from asyncio import TimerHandle, get_running_loop
from collections.abc import Callable
from math import inf
from time import monotonic

_TIMER_RESOLUTION = 0.001


class Alarm:
    """Calls `check(now)` no later than asked, and often earlier.

    A deadline that moves away costs nothing: `check` sees that it is early, and asks again.
    """

    __slots__ = ("_check", "_due", "_timer")

    def __init__(self, check: Callable[[float], None]) -> None:
        self._check: Callable[[float], None] | None = check
        self._due = inf
        self._timer: TimerHandle | None = None

    def no_later_than(self, due: float) -> None:
        if due < self._due:
            if self._timer:
                self._timer.cancel()
            self._due = due
            delay = due - monotonic() + _TIMER_RESOLUTION
            self._timer = get_running_loop().call_later(delay, self._ring)

    def passed(self, due: float, now: float) -> bool:
        """Whether `due` has come. If not, the alarm is set for it."""
        if now < due:
            self.no_later_than(due)
        return now >= due

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._check = self._timer = None
        self._due = -inf

    def _ring(self) -> None:
        self._timer, self._due = None, inf
        if self._check:
            self._check(monotonic())
