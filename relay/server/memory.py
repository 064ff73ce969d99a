"""Gives memory back to the system once a rush is over. Left alone, the allocator keeps it."""

import ctypes
import gc

_RUSH_STREAMS = 200
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc's


class RushWatcher:
    def __init__(self) -> None:
        self._most = 0

    def note(self, open_streams: int) -> None:
        self._most = max(self._most, open_streams)
        # With few streams left the pause is short, and few feel it.
        if self._most >= _RUSH_STREAMS and open_streams <= self._most // 20:
            self._most = open_streams
            gc.collect()
            if _trim:
                _trim(0)
