import os
import subprocess
import time

import aiohttp
import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec

from relay.verify import Verifier
from tests.agents.frames import parse
from tests.agents.model_server import ModelServer
from tests.support.processes import eventually, free_port, is_listening
from upstream_agent.agents.mock import MockAgent
from upstream_agent.agents.model import ModelWriter, connect
from upstream_agent.agents.support import SupportAgent
from upstream_agent.agents.travel.agent import TravelAgent
from upstream_agent.agents.travel.sandbox import LIMITS, open_sandbox
from upstream_agent.agents.travel.scripted import ScriptedWriter
from upstream_agent.app import create_app

KEY = ec.generate_private_key(ec.SECP256R1())


def service_headers(user="ada", tenant="acme", idp="login", audience="agent"):
    """What the relay adds to a request."""
    now = int(time.time())
    claims = {"iss": "relay", "aud": audience, "iat": now, "exp": now + 300}
    claims |= {"sub": user, "tenant_id": tenant, "idp": idp}
    token = jwt.encode(claims, KEY, "ES256", headers={"kid": "test"})
    return {"Authorization": f"Bearer {token}", "X-Tenant-Id": tenant}


class AgentClient:
    def __init__(self, http):
        self.http = http

    signed = staticmethod(service_headers)

    async def post(self, path, body, **caller):
        return await self.http.post(f"/api/{path}", json=body, headers=self.signed(**caller))

    async def frames(self, path, body, **caller):
        response = await self.post(path, body, **caller)
        assert response.status == 200, await response.text()
        return parse(await response.read())

    async def chat(self, question="", caller=None, **body):
        return await self.frames("chat/stream", {"question": question, **body}, **caller or {})

    async def travel(self, question, caller=None, **body):
        return await self.frames("travel/stream", {"question": question, **body}, **caller or {})


@pytest.fixture
async def jwks_url(aiohttp_server):
    key = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True)

    async def keys(request):
        return web.json_response({"keys": [{**key, "kid": "test", "alg": "ES256", "use": "sig"}]})

    app = web.Application()
    app.router.add_get("/jwks.json", keys)
    return str((await aiohttp_server(app)).make_url("/jwks.json"))


@pytest.fixture
async def serve_agents(aiohttp_client, jwks_url):
    async def serve(**agents):
        return AgentClient(await aiohttp_client(create_app(Verifier(jwks_url), agents)))

    return serve


@pytest.fixture
async def sandbox():
    async with open_sandbox({**LIMITS, "max_feed_duration_secs": 0.5}) as sandbox:
        yield sandbox


@pytest.fixture
async def offline(serve_agents, sandbox):
    """The agents as they run with no --model."""
    return await serve_agents(chat=MockAgent(0), travel=TravelAgent(ScriptedWriter(0), sandbox, 0))


@pytest.fixture
async def model(aiohttp_server):
    model = ModelServer()
    server = await aiohttp_server(model.app, shutdown_timeout=0.1)
    model.url = str(server.make_url("/v1"))
    return model


@pytest.fixture
async def online(serve_agents, sandbox, model, monkeypatch):
    """The agents with the real model client, talking to `model`."""
    for module in ("support", "travel.writing"):
        monkeypatch.setattr(f"upstream_agent.agents.{module}.MODEL_RETRY_PAUSE", 0.01)
    client = connect("loopback", model.url, "sk-private")
    return await serve_agents(
        chat=SupportAgent(client), travel=TravelAgent(ModelWriter(client), sandbox, 0)
    )


@pytest.fixture
def start_behind_relay(start_relay, cleanup):
    """Starts a relay, and behind it the process that `command(port, jwks_url)` describes."""

    def start(command, env=None):
        port = free_port()
        relay = start_relay(f"http://127.0.0.1:{port}/api/")
        process = subprocess.Popen(command(port, relay.jwks_url), env=os.environ | (env or {}))
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        eventually(lambda: process.poll() is not None or is_listening(port), "the agent")
        assert process.poll() is None
        return relay, process

    return start


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session
