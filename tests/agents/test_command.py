"""`upstream-agent serve` as a process."""

import os
import socket
import subprocess

import aiohttp
import pytest

from tests.agents.commands import AGENT, AGENT_WITHOUT_EXTRA, serving
from tests.agents.frames import next_frame, parse, sdk_body
from tests.support.processes import PATIENCE
from tests.support.relay import bearer


async def test_without_the_extra_the_mock_serves_and_sigterm_cuts_streams(start_behind_relay, http):
    relay, agent = start_behind_relay(serving("--pace=0", program=AGENT_WITHOUT_EXTRA))

    def post(path, body):
        return http.post(f"{relay.url}/bff/{path}", json=body, headers=bearer())

    plain = parse(await (await post("chat/stream", {"question": "A-1023?"})).read())
    assert plain.outline == "thought tool thought tool answer done"
    sdk = parse(await (await post("chat/sdk", sdk_body("A-1023?"))).read())
    assert "".join(chunk["delta"] for chunk in sdk.of("text-delta")) == plain.text
    travel = await post("travel/stream", {"question": "Moon?"})
    assert travel.status == 501
    assert "`agent` extra" in (await travel.json())["detail"]

    silent = await post("script", {"silence": 900, "silence_after": 1})
    await next_frame(silent)
    agent.terminate()
    with pytest.raises(aiohttp.ClientPayloadError):
        await silent.read()
    assert agent.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    ("program", "options", "cause"),
    [
        (AGENT, [], "address already in use"),
        (AGENT, ["--listen=8000"], "HOST:PORT"),
        (AGENT, ["--pace=nan"], "--pace"),
        (AGENT, ["--jwks-url=relay"], "--jwks-url"),
        (AGENT, ["--model=m"], "OPENAI_API_KEY"),
        (AGENT, ["--base-url=http://127.0.0.1/v1"], "needs --model"),
        (AGENT_WITHOUT_EXTRA, ["--model=m", "--base-url=http://127.0.0.1/v1"], "`agent` extra"),
    ],
)
def test_a_start_that_cannot_work_says_why(program, options, cause):
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = serving(*options, program=program)(port, f"http://127.0.0.1:{port}/keys")
        result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
