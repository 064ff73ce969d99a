"""Damaged messages on real sockets. Longer: --hypothesis-profile=long."""

from contextlib import closing, suppress

import h11
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.relay import user_token
from tests.support.wire import CHUNKED, SSE, Client, chunk, message

BODY = chunk(b"data: 1\n\n") + chunk(b"data: 2\n\n") + chunk(b"")
RESPONSES = [
    message(
        "HTTP/1.1 200 OK", SSE, "Location: /api/x", "Cache-Control: public", CHUNKED, body=BODY
    ),
    message("HTTP/1.1 404 Not Found", "Content-Length: 2", "Connection: close", body=b"no"),
    message("HTTP/1.1 100 Continue") + message("HTTP/1.1 304 Not Modified", "Content-Length: 2"),
]
REQUEST_LINES = [
    "Host: a",
    "Cookie: a=b",
    "Expect: 100-continue",
    "Relay-Probe: frames=2, interval=0",
]
SPLINTERS = [
    b"\r",
    b"\n",
    b"\r\n",
    b" ",
    b"\t",
    b"\0",
    b"\xff",
    b":",
    b"0",
    b"9" * 30,
    b"-",
    b";",
    b"%",
]
DAMAGE = st.lists(
    st.tuples(
        st.integers(0, 999),
        st.integers(0, 3),
        st.sampled_from([b"", *SPLINTERS]) | st.binary(max_size=2),
    ),
    min_size=1,
    max_size=3,
)


def damaged(data, damage):
    for place, removed, added in damage:
        place %= len(data)
        data = data[:place] + added + data[place + removed :]
    return data


@given(st.sampled_from(RESPONSES), DAMAGE)
@example(RESPONSES[1], [(13, 0, b"\0")])
def test_whatever_the_upstream_sends_the_client_gets_valid_http(relay, upstream, response, damage):
    with closing(Client(relay.port)) as client:
        client.ask("/bff/x", "Connection: close")
        served = upstream.request()
        served.send(damaged(response, damage))
        served.close()
        received = client.wait_closed()
    reader = h11.Connection(h11.CLIENT)
    reader.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
    reader.receive_data(received)
    assert isinstance(head := reader.next_event(), h11.Response)
    assert b'details="internal"' not in dict(head.headers).get(b"proxy-status", b"")
    while isinstance(reader.next_event(), h11.Data):
        pass
    assert reader.trailing_data[0] == b""


@given(
    st.sampled_from(["/closed/a%20b?c", "http://a/closed/", "/_relay/streams/0?offset=1"]), DAMAGE
)
def test_whatever_a_client_sends_it_is_never_the_relays_fault(relay, target, damage):
    request = damaged(
        message(f"POST {target} HTTP/1.1", *REQUEST_LINES, CHUNKED, body=BODY), damage
    )
    login = f"\r\nAuthorization: Bearer {user_token()}\r\nConnection: close\r\n".encode()
    with closing(Client(relay.port)) as client:
        with suppress(OSError):
            client.send(request.replace(b"\r\n", login, 1) + b"\r\n\r\n")
        while client.read_head(bodiless=True).status == 100:
            pass
        assert client.status in (200, 400, 401, 404, 502)
