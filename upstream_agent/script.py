"""`/api/script`: frames and faults to order, for testing whatever stands in front of an agent."""

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Self

from aiohttp import web
from pydantic import BaseModel, Field, model_validator

from upstream_agent.encoding import SSE_HEADERS, frame
from upstream_agent.responses import Refused, read_object, stream

_WIDE = "🚀"
_WIDE_BYTES = _WIDE.encode()
_SPLIT_PAUSE = 0.01  # lets the first piece travel alone


class Script(BaseModel, extra="forbid", allow_inf_nan=False):
    frames: int = Field(10, ge=0, le=100_000)
    size: int = Field(16, ge=0, le=4 * 2**20)
    interval: float = Field(0.1, ge=0, le=60)
    silence: float = Field(0, ge=0, le=900)
    silence_after: int = Field(0, ge=0)
    cut_after: int | None = Field(None, ge=0)
    status: int | None = Field(None, ge=400, le=599)
    split: bool = False

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.frames * self.size > 256 * 2**20:
            raise ValueError("frames times size is over 256 MiB")
        if self.frames * self.interval > 3600:
            raise ValueError("frames times interval is over an hour")
        if max(self.silence_after, self.cut_after or 0) > self.frames:
            raise ValueError("silence_after and cut_after cannot be more than frames")
        if self.split and self.size < len(_WIDE_BYTES):
            raise ValueError(f"split needs a size of at least {len(_WIDE_BYTES)}")
        return self


async def play_script(request: web.Request) -> web.StreamResponse:
    script = Script.model_validate({**request.query, **await read_object(request)})
    if script.status:
        await asyncio.sleep(script.silence)
        raise Refused(script.status, "scripted", "The script asked for this status.")
    response = await stream(request, _chunks(script), SSE_HEADERS)
    if script.cut_after is not None and request.transport:
        request.transport.close()  # delivers what was written, but no final chunk
    return response


async def _chunks(script: Script) -> AsyncGenerator[bytes, None]:
    delta = (_WIDE_BYTES if script.split else b"").ljust(script.size, b"x").decode()
    due = time.monotonic()
    for seq in range(script.frames + 1):
        if seq == script.silence_after:
            due += script.silence
        await asyncio.sleep(due - time.monotonic())
        due += script.interval * (seq + 1 < script.frames)
        if seq < script.frames:
            chunk = frame("answer", delta=delta, message_id="script", seq=seq, sent_at=time.time())
        else:
            chunk = frame("done", finish_reason="stop")
        if seq == script.cut_after:
            yield chunk[: len(chunk) // 2]
            return
        if (wide := chunk.find(_WIDE_BYTES)) >= 0:
            yield chunk[: wide + 2]
            await asyncio.sleep(_SPLIT_PAUSE)
            chunk = chunk[wide + 2 :]
        yield chunk
