"""Logins, bad requests, bounds and the scripted endpoint."""

import asyncio
import datetime
import io
import json

import pytest

from tests.agents.frames import parse, sdk_body
from upstream_agent import conversations
from upstream_agent.conversations import Conversations, Key, Said, Transcript
from upstream_agent.encoding import frame


@pytest.mark.parametrize("path", ["chat/stream", "travel/sdk", "script"])
async def test_the_api_needs_a_service_token_and_its_tenant(offline, path):
    good = offline.signed()
    for headers in (
        {},
        {**good, "Authorization": "Bearer junk"},
        {**good, "X-Tenant-Id": "globex"},
        {"Authorization": good["Authorization"]},
        offline.signed(audience="billing"),
    ):
        response = await offline.http.post(f"/api/{path}", json={}, headers=headers)
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize("path", ["/healthz", "/page/"])
async def test_the_rest_needs_none(offline, path):
    assert (await offline.http.get(path)).status == 200


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("chat/stream", b"", "question"),
        ("chat/stream", b"{", "JSON object"),
        ("chat/stream", b"[]", "JSON object"),
        ("chat/stream", b"\xff\xfe\xfd", "JSON object"),
        pytest.param("chat/stream", b"[" * 100_000, "JSON object", id="deep"),
        ("chat/stream", b'{"question": "\\ud800"}', "question"),
        ("chat/stream", {"question": 5}, "question"),
        ("chat/stream", {"question": "x" * 16_001}, "16000"),
        ("chat/stream", {"question": "x", "conversation_id": "a\n"}, "conversation_id"),
        ("chat/stream", sdk_body("Hi"), "/api/chat/sdk"),
        ("travel/sdk", {"question": "Hi"}, "/api/travel/stream"),
        ("chat/sdk", {"messages": []}, "messages"),
        ("chat/sdk", sdk_body("Hi", "Hello"), "the user's"),
        ("chat/sdk", sdk_body("\ud800"), "text"),
        ("script", {"frames": 10**9}, "frames"),
        ("script", {"frames": 100_000, "size": 2**20, "interval": 0}, "256 MiB"),
        ("script", {"frames": 100, "interval": 60}, "an hour"),
        ("script", {"cut_after": 11}, "cut_after"),
        ("script?interval=nan", b"", "interval"),
        ("script?fames=3", b"", "fames"),
    ],
)
async def test_a_bad_request_is_told_why(offline, path, body, cause):
    data = body if isinstance(body, bytes) else json.dumps(body)
    response = await offline.http.post(f"/api/{path}", data=data, headers=offline.signed())
    assert (response.status, response.content_type) == (400, "application/problem+json")
    assert cause in (await response.json())["detail"]


async def test_a_body_may_have_a_bom_but_not_any_size(offline):
    for body, status in ((b'\xef\xbb\xbf{"question": "?"}\r\n', 200), (b" " * 9 * 2**20, 413)):
        post = offline.http.post(
            "/api/chat/stream", data=io.BytesIO(body), headers=offline.signed()
        )
        assert (await post).status == status


async def test_the_conversation_id_is_in_a_header_and_in_done(offline):
    response = await offline.post("chat/stream", {"question": "?"})
    done = parse(await response.read())[-1]
    assert done["conversation_id"] == response.headers["X-Conversation-Id"]


def test_any_value_makes_one_line_of_json():
    text = "a\n\r\u2028\x85\ud83d退"
    line = frame("x", text=text, nan=float("nan"), day=datetime.date(2030, 1, 2)).decode()
    assert len(line.rstrip("\n").splitlines()) == 1
    assert json.loads(line[6:]) == {"type": "x", "text": text, "nan": None, "day": "2030-01-02"}


@pytest.mark.parametrize(("size", "kept"), [(10, 40), (5_000, 6)])
def test_history_keeps_the_latest_whole_turns(size, kept):
    transcript = Transcript()
    for n in range(100):
        transcript.add(Said("user", str(n).ljust(size)))
        transcript.add(Said("assistant", "a" * size))
    assert (len(transcript.messages), transcript.turns) == (kept, 100)
    assert transcript.messages[-2].text.strip() == "99"


def test_the_least_recent_conversation_is_forgotten(monkeypatch):
    monkeypatch.setattr(conversations, "MAX_CONVERSATIONS", 2)
    store, caller = Conversations(), Key("login", "acme", "ada", "")
    first = {name: store.turn(caller, name, "?").conversation for name in "abac"}
    assert store.turn(caller, "a", "?").conversation is first["a"]
    assert store.turn(caller, "b", "?").conversation is not first["b"]


async def test_the_script_keeps_its_count_size_and_pauses(offline):
    script = {"frames": 3, "size": 5, "interval": 0.02, "silence": 0.1, "silence_after": 2}
    before = datetime.datetime.now().timestamp()
    frames = await offline.frames("script", script)
    assert [(f.get("seq"), f.get("delta")) for f in frames[:-1]] == [(n, "xxxxx") for n in range(3)]
    assert frames[-1]["type"] == "done"
    assert frames[2]["sent_at"] - before >= 0.13


async def test_the_script_cuts_in_mid_frame(offline):
    reader, writer = await asyncio.open_connection(offline.http.host, offline.http.port)
    headers = "".join(f"{name}: {value}\r\n" for name, value in offline.signed().items())
    writer.write(f"GET /api/script?cut_after=2 HTTP/1.1\r\nHost: a\r\n{headers}\r\n".encode())
    received = await reader.read()
    writer.close()
    assert (received.count(b"data: "), received.count(b"}\n\n")) == (3, 2)
    assert not received.endswith(b"0\r\n\r\n")


async def test_the_script_splits_characters(offline):
    response = await offline.post("script", {"frames": 1, "size": 6, "split": True})
    chunk, ended = b"", False
    while not ended:
        data, ended = await response.content.readchunk()
        chunk += data
    assert chunk.endswith("🚀".encode()[:2])
    assert parse(chunk + await response.content.read()).text == "🚀xx"


async def test_the_script_gives_an_error_status(offline):
    response = await offline.post("script", {"status": 429})
    assert (response.status, response.headers["Retry-After"]) == (429, "1")
