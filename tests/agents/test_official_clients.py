"""Other protocols' own clients stream through the relay. Each server waits for its client."""

import asyncio
import socket

import httpx2
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import Context, MCPServer
from openai import AsyncOpenAI

from tests.agents.model_server import text
from tests.support.relay import bearer, user_token


async def test_openai(start_relay, model):
    relay, seen, token = start_relay(f"{model.url}/"), asyncio.Event(), user_token()
    model.play([*text("Hel"), seen, *text("lo")])
    tokens = []
    async with AsyncOpenAI(base_url=f"{relay.url}/bff", api_key=token) as client:
        messages = [{"role": "user", "content": "Hi"}]
        stream = await client.chat.completions.create(model="m", messages=messages, stream=True)
        async for chunk in stream:
            if content := chunk.choices[0].delta.content:
                tokens.append(content)
                seen.set()
    assert tokens == ["Hel", "lo"]
    assert model.headers[0]["X-Tenant-Id"] == "acme"
    assert token not in model.headers[0]["Authorization"]


async def test_mcp(start_relay):
    tools, progress, seen = MCPServer("counter"), [], asyncio.Event()

    @tools.tool()
    async def count(to: int, context: Context) -> str:
        for step in range(1, to + 1):
            seen.clear()
            await context.report_progress(step, to)
            await seen.wait()
        return "counted"

    async def on_progress(step, total, message):
        progress.append(step)
        seen.set()

    listener = socket.create_server(("127.0.0.1", 0))
    relay = start_relay(f"http://127.0.0.1:{listener.getsockname()[1]}/")
    server = uvicorn.Server(uvicorn.Config(tools.streamable_http_app(), log_config=None))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        async with (
            httpx2.AsyncClient(headers=bearer(), timeout=30) as http,
            Client(streamable_http_client(f"{relay.url}/bff/mcp", http_client=http)) as client,
        ):
            result = await client.call_tool("count", {"to": 3}, progress_callback=on_progress)
    finally:
        server.should_exit = True
        await serving
    assert (progress, result.content[0].text) == ([1, 2, 3], "counted")
