"""A loopback OpenAI-compatible endpoint that plays one scripted reply per request."""

import asyncio
import json

from aiohttp import web

CUT = object()
"""Break the connection."""
END = object()
"""End the response cleanly, but with no finish reason."""


def text(*tokens):
    return [{"content": token} for token in tokens]


def call(name, arguments, id="call_1", index=0):
    """A tool call, with its arguments in two pieces."""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments)
    first = {"index": index, "id": id, "function": {"name": name, "arguments": arguments[:5]}}
    rest = {"index": index, "function": {"arguments": arguments[5:]}}
    return [{"tool_calls": [{**first, "type": "function"}]}, {"tool_calls": [rest]}]


def block(code):
    return text("`", "``py", "thon\n", code, "\n``", "`")


class ModelServer:
    """A reply is a status, or a list of deltas, events or seconds to wait, and ways to end."""

    def __init__(self):
        self.replies = []
        self.requests = []
        self.headers = []
        self.abandoned = asyncio.Event()
        self.app = web.Application()
        self.app.router.add_post("/v1/chat/completions", self._complete)

    def play(self, *replies):
        self.replies[:] = replies

    def said(self, request=-1):
        """The roles and contents that a request held, after the system prompt."""
        return [(m["role"], m["content"]) for m in self.requests[request]["messages"][1:]]

    async def _complete(self, request):
        self.requests.append(await request.json())
        self.headers.append(request.headers)
        reply = self.replies.pop(0)
        if isinstance(reply, int):
            error = {"message": f"Bad key: {request.headers['Authorization']}"}
            return web.json_response({"error": error}, status=reply)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(**fields):
            chunk = {"id": "c", "object": "chat.completion.chunk", "model": "loopback", **fields}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        finish = "stop"
        await send(choices=[{"index": 0, "delta": {"role": "assistant", "content": ""}}])
        for step in reply:
            if step is CUT:
                request.transport.close()
            if step is CUT or step is END:
                return response
            if isinstance(step, asyncio.Event):
                try:
                    await step.wait()
                except asyncio.CancelledError:
                    self.abandoned.set()
                    raise
            elif isinstance(step, float):
                await asyncio.sleep(step)
            elif isinstance(step, str):
                finish = step
            else:
                finish = "tool_calls" if "tool_calls" in step else finish
                await send(choices=[{"index": 0, "delta": step}])
        await send(choices=[{"index": 0, "delta": {}, "finish_reason": finish}])
        if self.requests[-1].get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
            await send(choices=[], usage=usage)
        await response.write(b"data: [DONE]\n\n")
        return response
