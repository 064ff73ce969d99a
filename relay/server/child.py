"""A worker under the supervisor: `python -m relay.server.child LISTENER_FD CHANNEL_FD`."""

import asyncio
import signal
import socket
import sys

import uvloop

from relay.server.channel import Channel
from relay.server.worker import Worker, start_worker
from relay.telemetry.log import logging_on

# A SIGTERM for every process comes with the supervisor's own word, which then goes first.
_LEAVE_SECONDS = 0.2


async def _obey(channel: Channel, worker: Worker) -> None:
    while True:
        match await channel.receive():
            case "reload", settings:
                worker.reload(settings)
            case "snapshot", _:
                channel.send("snapshot", await worker.snapshot())
            case "drain", _:
                worker.drain()
            case _:  # told to cut, or the supervisor is gone
                return worker.cut()


async def _work(listener: socket.socket, control: socket.socket) -> None:
    channel = await Channel.over(control)
    _, settings = await channel.receive()
    if settings is None:
        return
    async with start_worker(settings) as worker:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, loop.call_later, _LEAVE_SECONDS, worker.leave)
        await worker.listen(listener)
        channel.send("ready")
        obeying = asyncio.create_task(_obey(channel, worker))
        await worker.wait_closed()
        channel.send("snapshot", await worker.snapshot())
        obeying.cancel()


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with logging_on():
        uvloop.run(_work(*(socket.socket(fileno=int(number)) for number in sys.argv[1:])))
