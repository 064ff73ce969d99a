"""`upstream-agent serve`: choose the agents, listen, and stop on a signal."""

import asyncio
import logging
import os
import signal
import sys
from argparse import Namespace
from contextlib import AsyncExitStack

import uvloop
from aiohttp import web

from relay.verify import Verifier
from upstream_agent.agents.mock import MockAgent
from upstream_agent.agents.travel.scripted import ScriptedWriter
from upstream_agent.agents.travel.writing import Writer
from upstream_agent.app import Agent, create_app
from upstream_agent.failures import INSTALL_EXTRA, log


def serve(options: Namespace) -> None:
    logging.basicConfig(format="upstream-agent: %(message)s")
    log.setLevel(logging.INFO)
    uvloop.run(_serve(options))


async def _serve(options: Namespace) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        verifier = Verifier(options.jwks_url, audience=options.audience, issuer=options.issuer)
        runner = web.AppRunner(
            create_app(verifier, await _agents(options, stack)),
            handler_cancellation=True,  # or a client that leaves during a silence goes unnoticed
            shutdown_timeout=0.1,
            access_log=None,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        host, port = options.listen
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except OSError as error:
            cause = str(error.strerror).rpartition(": ")[2]  # asyncio's prefix repeats the address
            sys.exit(
                f"upstream-agent: cannot listen on {host}:{port} ({cause}); "
                "choose another address with --listen"
            )
        log.info("listening on %s:%d", host, runner.addresses[0][1])
        await stop.wait()


async def _agents(options: Namespace, stack: AsyncExitStack) -> dict[str, Agent | None]:
    """LangGraph takes seconds to import, so only `--model` pays for it."""
    chat: Agent = MockAgent(options.pace)
    writer: Writer = ScriptedWriter(options.pace)
    if options.base_url and not options.model:
        sys.exit("upstream-agent: --base-url needs --model")
    base_url = options.base_url or os.environ.get("OPENAI_BASE_URL")
    key = os.environ.get("OPENAI_API_KEY")
    if options.model and not (key or base_url):
        sys.exit("upstream-agent: --model needs OPENAI_API_KEY, or the --base-url of a local model")
    try:
        from upstream_agent.agents.travel.agent import TravelAgent
        from upstream_agent.agents.travel.sandbox import open_sandbox

        if options.model:
            from upstream_agent.agents.model import ModelWriter, connect
            from upstream_agent.agents.support import SupportAgent

            model = connect(options.model, base_url, key)
            chat, writer = SupportAgent(model), ModelWriter(model)
    except ModuleNotFoundError as missing:
        if options.model:
            sys.exit(f"upstream-agent: --model needs {missing.name}; {INSTALL_EXTRA}")
        return {"chat": chat, "travel": None}
    sandbox = await stack.enter_async_context(open_sandbox())
    return {"chat": chat, "travel": TravelAgent(writer, sandbox, options.pace)}
