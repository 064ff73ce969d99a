"""Several workers on one port.

Gunicorn and its kind reload by replacing workers, which ends long streams, and a bad settings
file takes them down. Here a worker gets its new settings in place, already validated.
"""

import asyncio
import socket
import sys
from contextlib import suppress

from relay.config.settings import Settings
from relay.errors import SetupError
from relay.server.channel import Channel
from relay.telemetry.log import log
from relay.telemetry.metrics import Snapshot, total, without_gauges

_RESTART_SECONDS = 1
_SNAPSHOT_SECONDS = 1
# A worker that has not left this long after it was due to is stuck.
_KILL_SECONDS = 5


class _Child:
    def __init__(self, process: asyncio.subprocess.Process, channel: Channel) -> None:
        self.process = process
        self.channel = channel
        self.snapshot: Snapshot = {}
        self.answered = asyncio.Event()


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._children: set[_Child] = set()
        self._keepers: list[asyncio.Task[None]] = []
        self._departed: Snapshot = {}
        self._draining = False
        self._listener: socket.socket | None = None

    async def listen(self, sock: socket.socket) -> None:
        self._listener = sock
        loop = asyncio.get_running_loop()
        starts = [loop.create_future() for _ in range(self._settings.server.workers)]
        self._keepers = [asyncio.create_task(self._keep_worker(sock, each)) for each in starts]
        if not all(await asyncio.gather(*starts)) and not self._draining:
            self.cut()
            await self.wait_closed()
            raise SetupError("server.workers: a worker failed to start; try workers = 1 to see why")

    async def _keep_worker(self, sock: socket.socket, started: asyncio.Future[bool]) -> None:
        while not self._draining:
            child = await self._spawn(sock)
            ready = False
            while (message := await child.channel.receive())[0]:
                if message[0] == "ready":
                    ready = True
                    if not started.done():
                        started.set_result(True)
                else:
                    child.snapshot = message[1]
                    child.answered.set()
            status = await child.process.wait()
            self._children.remove(child)
            self._departed = total([self._departed, without_gauges(child.snapshot)])
            if not started.done():
                started.set_result(False)
            if not self._draining:
                log.warning("worker_died", pid=child.process.pid, status=status)
                await asyncio.sleep(0 if ready else _RESTART_SECONDS)

    async def _spawn(self, sock: socket.socket) -> _Child:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = (sock.fileno(), theirs.fileno())
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "relay.server.child", *map(str, descriptors)),
                pass_fds=descriptors,
                start_new_session=True,  # a terminal's Ctrl-C is for the supervisor alone
            )
        child = _Child(process, await Channel.over(ours))
        self._children.add(child)
        child.channel.send("start", self._settings)
        if self._draining:
            child.channel.send("drain")
        return child

    def _tell_all(self, kind: str, content: object = None) -> None:
        for child in self._children:
            child.channel.send(kind, content)

    def reload(self, settings: Settings) -> None:
        self._settings = settings
        self._tell_all("reload", settings)

    async def snapshot(self) -> Snapshot:
        """A worker too busy to answer counts as it last did."""
        children = list(self._children)
        for child in children:
            child.answered.clear()
        self._tell_all("snapshot")
        with suppress(TimeoutError):
            async with asyncio.timeout(_SNAPSHOT_SECONDS):
                for child in children:
                    await child.answered.wait()
        return total([self._departed, *(child.snapshot for child in self._children)])

    def drain(self) -> None:
        if self._listener and self._settings.server.drain_closes_port:
            self._listener.close()
        self._stop("drain", self._settings.server.drain_timeout)

    def cut(self) -> None:
        self._stop("cut", 0)

    def _stop(self, how: str, seconds: float) -> None:
        self._draining = True
        self._tell_all(how)
        asyncio.get_running_loop().call_later(seconds + _KILL_SECONDS, self._kill)

    def _kill(self) -> None:
        for child in self._children:
            with suppress(ProcessLookupError):
                child.process.kill()

    async def wait_closed(self) -> None:
        await asyncio.gather(*self._keepers)
