"""Messages between the supervisor and one of its workers, over a private socket pair."""

import asyncio
import pickle
import socket
from typing import Any, Self

_SIZE_BYTES = 4


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, sock: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=sock))

    def send(self, kind: str, content: object = None) -> None:
        if not self._writer.is_closing():
            message = pickle.dumps((kind, content))
            self._writer.write(len(message).to_bytes(_SIZE_BYTES) + message)

    async def receive(self) -> tuple[str, Any]:
        """The kind is empty once the other process is gone."""
        try:
            size = int.from_bytes(await self._reader.readexactly(_SIZE_BYTES))
            kind, content = pickle.loads(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, OSError):
            self._writer.close()
            return "", None
        return kind, content
