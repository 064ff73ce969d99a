"""The soak's clients: careful ones that check every byte, and rude ones."""

import asyncio
import socket
import struct
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from random import Random
from time import monotonic

import aiohttp

from bench.keys import tenant_of
from bench.processes import HOST, Failed
from bench.soak.agent import frame
from relay.sse import HEARTBEAT

PATIENCE_SECONDS = 60
QUICKLY_SECONDS = 5
# What the relay may say while its upstream or Redis is away, or a limit is reached.
_REFUSALS = {429, 502, 503}


class Clients:
    def __init__(self, session: aiohttp.ClientSession, port: int, tokens: list[str]) -> None:
        self.endings: Counter[str] = Counter()
        self.requests = self.streaming = 0
        self._session = session
        self._port = port
        self._tokens = tokens
        self._random = Random(1)
        self._numbers = count()

    def _pick(self, frames: int, size: int, pause_ms: int) -> tuple[str, str, bytes]:
        """A path, a user's credentials, and the bytes that this user must get there."""
        self.requests += 1
        user, number = self._random.randrange(len(self._tokens)), next(self._numbers)
        route = "resumable" if self._random.random() < 0.2 else "plain"
        source = b"".join(frame(tenant_of(user), number, each, size) for each in range(frames))
        return (
            f"/{route}/{number}/{frames}/{size}/{pause_ms}",
            f"Bearer {self._tokens[user]}",
            source,
        )

    async def careful(self, frames: int = 3, pause_ms: int = 0) -> str:
        """Where it can, it drops its connection once and resumes."""
        path, credentials, source = self._pick(frames, 100, pause_ms)
        received, method, leave_at = b"", "POST", len(source) // 3
        ending = "resumed"
        while ending == "resumed":
            url, headers = f"http://{HOST}:{self._port}{path}", {"Authorization": credentials}
            async with self._session.request(method, url, headers=headers) as response:
                if response.status != 200:
                    if response.status not in _REFUSALS:
                        raise Failed(f"{path} got {response.status}: {await response.text()}")
                    ending = f"refused {response.status}"
                    break
                stream_id = method == "POST" and response.headers.get("Relay-Stream-Id")
                body, ending = await self._read(response, leave_at if stream_id else None)
            received += body[: body.rfind(b"\n\n") + 2 if b"\n\n" in body else 0].replace(
                HEARTBEAT, b""
            )
            method, path = "GET", f"/_relay/streams/{stream_id}?offset={len(received)}"
        if not source.startswith(received) or (ending == "whole" and received != source):
            raise Failed(f"{path} is not its source: {received[:200]!r}")
        self.endings[ending] += 1
        return ending

    async def _read(self, response: aiohttp.ClientResponse, most: int | None) -> tuple[bytes, str]:
        body = b""
        self.streaming += 1
        try:
            async for piece in response.content.iter_any():
                body += piece
                if most and len(body) >= most:
                    response.close()
                    return body, "resumed"
        except aiohttp.ClientPayloadError:
            return body, "visibly cut"
        finally:
            self.streaming -= 1
        return body, "whole"

    @asynccontextmanager
    async def _raw(
        self, frames: int, size: int, pause_ms: int, length: int
    ) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter, bytes]]:
        path, credentials, _ = self._pick(0, 0, 0)
        path = path.replace("/0/0/0", f"/{frames}/{size}/{pause_ms}")
        framing = f"Content-Length: {length}" if length >= 0 else "Transfer-Encoding: chunked"
        head = (
            f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: {credentials}\r\n{framing}\r\n\r\n"
        )
        reader, writer = await asyncio.open_connection(HOST, self._port)
        no_linger = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.get_extra_info("socket").setsockopt(*no_linger)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                with suppress(ConnectionError):
                    yield reader, writer, head.encode()
        finally:
            writer.transport.abort()

    async def resetting(self) -> None:
        async with self._raw(50, 100, 20, length=2) as (reader, writer, head):
            request = head + b"{}"
            sent = self._random.choice([len(head) // 2, len(head) + 1, len(request), len(request)])
            writer.write(request[:sent])
            if sent == len(request) and self._random.random() < 0.5:
                await reader.read(1)
        self.endings["reset by the client"] += 1

    async def stalling(self, seconds: float) -> None:
        async with self._raw(200, 65536, 0, length=0) as (_, writer, head):
            writer.write(head)
            await asyncio.sleep(seconds)
        self.endings["stalled"] += 1

    async def dribbling(self) -> None:
        """A byte at a time, of the head or of the body, until the relay gives up."""
        async with self._raw(1, 100, 0, length=10_000) as (reader, writer, head):
            at_once = self._random.choice([1, len(head)])
            writer.write(head[:at_once])
            answer = asyncio.create_task(reader.read(1))
            for byte in head[at_once:] + bytes(9_000):
                if (await asyncio.wait([answer], timeout=0.1))[0] or writer.is_closing():
                    break
                writer.write(bytes([byte]))
            await answer
        self.endings["dribbled"] += 1

    async def oversized(self, kind: int) -> None:
        """An endless head, a huge declared length, or endless chunks."""
        started_at, block = monotonic(), b"x" * 60_000
        async with self._raw(1, 100, 0, length=[0, 2**40, -1][kind]) as (reader, writer, head):
            writer.write(head[:-2] if kind == 0 else head)
            piece = [b"X: %b\r\n" % block, block, b"%x\r\n%b\r\n" % (len(block), block)][kind]
            answer = asyncio.create_task(reader.readline())
            while not (answer.done() or writer.is_closing()):
                writer.write(piece)
                await writer.drain()
                await asyncio.sleep(0)
            status = int((await answer)[9:12] or 0)
            if status != (413 if kind else 400) or monotonic() - started_at > QUICKLY_SECONDS:
                raise Failed(f"oversized: {status} after {monotonic() - started_at:.1f} s")
            self.endings[f"oversized, {status}"] += 1
