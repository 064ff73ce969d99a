"""One reader of a run: replays its log from an offset, then follows it live."""

import asyncio

from relay import sse
from relay.errors import Failure
from relay.model import Outcome
from relay.proxy.response import Response
from relay.store.log import Log

_PIECE_SIZE = 64 * 1024
_NOBODY_CAME_BACK = (Outcome.CLIENT_LEFT, Outcome.CLIENT_STALLED)


def gone() -> Failure:
    return Failure("stream_gone", "The stream outgrew its log, and cannot be replayed.")


class Replay:
    """The reader's Source. It holds only an offset, so a slow reader costs no memory."""

    __slots__ = ("_done", "_log", "_offset", "_paused", "_response")

    def __init__(self, log: Log, offset: int, response: Response) -> None:
        self._log = log
        self._offset = offset
        self._response = response
        self._paused = False
        self._done: asyncio.Future[Failure | None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Returns after the last byte of a completed run, and raises for any other end."""
        self._log.listen(self._catch_up)
        self._log.count_reader(1)
        try:
            self._response.attach(self)
            self._catch_up()
            if failure := await self._done:
                raise failure
        finally:
            self._log.unlisten(self._catch_up)
            self._log.count_reader(-1)

    def _catch_up(self) -> None:
        log, response = self._log, self._response
        if self._done.done():
            return
        if log.dropped:
            return self._end(gone())
        if log.head and not response.status:
            before = log.data[max(0, self._offset - sse.TAIL_SIZE) : self._offset]
            response.start(log.head, b"", False, sse.STREAM_START + before)
        while self._offset < log.size and not self._paused:
            piece = bytes(log.data[self._offset : self._offset + _PIECE_SIZE])
            self._offset += len(piece)
            response.send(piece)
        if log.ending and self._offset >= log.size:
            ending = Outcome.STOPPED if log.ending in _NOBODY_CAME_BACK else log.ending
            self._end(None if ending is Outcome.COMPLETED else Failure.of(ending))

    def _end(self, failure: Failure | None) -> None:
        if not self._done.done():
            self._done.set_result(failure)

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        asyncio.get_running_loop().call_soon(self._catch_up)

    def abandon(self, outcome: Outcome) -> None:
        self._paused = True
        self._end(Failure.of(outcome))
