"""Tenant limits: 3 streams a tenant, 2 a user, and 100 requests a minute."""

import pytest

from tests.support.relay import bearer
from tests.support.runs import log_line, run_with, stream_path
from tests.support.wire import message, open_stream

FRAME = b"data: 1\n\n"


def test_streams_per_user_and_per_tenant(ask, upstream, relays, tenant):
    for relay in (relays.owner, relays.other):
        open_stream(ask("/plain/x", relay=relay), upstream)
    refused = ask("/plain/x")
    assert refused.problem() == (429, "limit_reached")
    assert refused.header("Retry-After") == "1"
    assert "streams_per_user" in log_line(relays.other, refused)["cause"]
    open_stream(ask("/plain/x", user="bob"), upstream)
    assert ask("/plain/x", user="cat", relay=relays.owner).problem() == (429, "limit_reached")
    open_stream(ask("/plain/x", login=bearer("ann", tenant + "2")), upstream)


@pytest.mark.parametrize("ending", ["completed", "upstream_broke", "client_left"])
def test_every_ending_frees_its_slot(ask, upstream, relays, ending):
    for relay in (relays.owner, relays.other) * 2:
        served = open_stream(client := ask("/plain/x", relay=relay), upstream)
        ends = {
            "completed": served.end,
            "upstream_broke": served.reset,
            "client_left": client.close,
        }
        ends[ending]()
        assert log_line(relay, client)["outcome"] == ending


def test_a_client_that_closes_on_its_last_byte_has_completed(ask, upstream, relays):
    client = ask("/plain/x")
    served = upstream.request()
    served.send(message("HTTP/1.1 200 OK", "Content-Length: 2"))
    client.read_head()
    served.send(b"ok")
    assert client.whole() == b"ok"
    client.close()
    assert log_line(relays.other, client)["outcome"] == "completed"


def test_a_detached_run_holds_its_slot_until_stopped_and_readers_take_none(ask, upstream):
    for _ in range(2):
        run_with(client := ask("/bff/x", body=b"{}"), upstream, FRAME)
        client.close()
    ask(stream_path(client)).read_head().expect(FRAME)
    assert ask("/plain/x").problem() == (429, "limit_reached")
    assert ask(stream_path(client), method="DELETE").read_head().status == 204
    open_stream(ask("/plain/x"), upstream)


def test_requests_per_minute(connect, upstream, relays, tenant):
    clients = [connect(relays.owner), connect(relays.other)]
    for number in range(100):
        client = clients[number % 2].ask("/plain/x", login=bearer(f"user {number}", tenant))
        upstream.request().respond()
        assert client.read_head().whole() == b""
    for client in clients:
        assert client.ask("/plain/x", login=bearer("ann", tenant)).problem() == (
            429,
            "limit_reached",
        )
        assert 30 < int(client.header("Retry-After")) <= 60
