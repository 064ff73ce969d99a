import asyncio
import sys
from pathlib import Path

from tests.agents.frames import next_frame, parse
from tests.agents.model_server import call, text
from tests.support.processes import PATIENCE
from tests.support.relay import bearer

FOLDER = Path(__file__).parents[2] / "examples" / "fastapi_langgraph"


def test_it_is_under_60_lines():
    assert len((FOLDER / "agent.py").read_text().splitlines()) < 60


async def test_it_works_behind_the_relay(start_behind_relay, model, http):
    ports = []

    def uvicorn(port, jwks_url):
        ports.append(port)
        server = [sys.executable, "-m", "uvicorn", f"--app-dir={FOLDER}", f"--port={port}"]
        return ["env", f"JWKS_URL={jwks_url}", *server, "agent:app"]

    env = {"MODEL": "m", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
    relay, _ = start_behind_relay(uvicorn, env)

    def ask(question, **caller):
        body = {"question": question, "conversation_id": "c", "restarts": True}
        return http.post(f"{relay.url}/bff/chat/stream", json=body, headers=bearer(**caller))

    model.play(call("count_stock", {"item": "anvil"}), text("Twelve."), *[text("Ok.")] * 3)
    frames = parse(await (await ask("Anvils?")).read())
    assert frames.outline == "thought tool answer message stats done"
    assert (frames.one("tool")["observation"], frames.text) == ("12", "Twelve.")

    for stranger in ({"user": "eve"}, {"tenant": "globex"}):
        await (await ask("Again?", **stranger)).read()
        assert model.said() == [("user", "Again?")]
    await (await ask("Again?")).read()
    assert model.said() == [("user", "Anvils?"), ("assistant", "Twelve."), ("user", "Again?")]

    model.play([*text("Well"), asyncio.Event()])
    response = await ask("Rockets?")
    await next_frame(response)
    response.close()
    await asyncio.wait_for(model.abandoned.wait(), PATIENCE)

    direct = await http.post(f"http://127.0.0.1:{ports[0]}/api/chat/stream", json={"question": "?"})
    assert direct.status == 401
