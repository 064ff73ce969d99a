"""Two relays and a real Redis behind nginx, while Redis and the relays fail."""

import json
import signal
from contextlib import closing
from types import SimpleNamespace

import pytest
import redis
import trustme

from relay.testing.nginx import run_nginx, shipped_config
from tests.support.processes import RedisServer, eventually, free_port
from tests.support.relay import bearer
from tests.support.runs import run_with, stream_path

ONE, TWO, THREE = (b"data: %d\n\n" % number for number in (1, 2, 3))
NAMED = b'data: {"type":"start","messageId":"m1"}\n\n'
ROUTE = {"resume": True, "chat_paths": ["/bff/chat"]}
MESSAGE = json.dumps({"id": "c1"}).encode()


@pytest.fixture
def upstream(start_upstream):
    return start_upstream()


@pytest.fixture
def pair(start_relay, upstream, redis_url, cleanup):
    """Each relay has its own nginx, so that a test chooses the replica."""
    settings = {"store": {"url": redis_url}, "limits": {"streams_per_user": 2}}
    route = {"upstream": upstream.url, "resume": True}
    settings["routes"] = {
        "agent": {"prefix": "/bff/", **route, **ROUTE},
        "brief": {"prefix": "/brief/", **route, "resume_retention": 0},
    }

    def replica():
        relay, port = start_relay(**settings), free_port()
        cleanup.enter_context(run_nginx(shipped_config(), relay.url, port=port))
        return SimpleNamespace(relay=relay, port=port)

    return replica(), replica()


def post(client, path="/bff/x", user="ann"):
    return client.ask(path, method="POST", body=MESSAGE, login=bearer(user))


def once_it_answers(connect, server, path):
    def attempt():
        reader = connect(server).ask(path).read_head()
        return reader if reader.status == 200 else reader.close()

    return eventually(attempt, f"{path} to be served")


def test_resume_stop_and_a_shared_limit(pair, upstream, connect, redis_url):
    a, b = pair
    served = run_with(client := post(connect(a), "/bff/chat"), upstream, ONE)
    run_with(post(connect(b)), upstream, ONE)
    client.close()
    assert post(connect(b)).problem() == (429, "limit_reached")
    reader = connect(b).ask("/bff/chat/c1/stream").read_head()
    served.send_chunk(TWO)
    reader.expect(ONE + TWO)

    with closing(redis.Redis.from_url(redis_url)) as stored:
        keys = stored.keys()
        assert any(b":log:" in key and stored.type(key) == b"stream" for key in keys)
        assert all(key.startswith(b"relay:v1:") and stored.ttl(key) != -1 for key in keys)

    assert connect(b).ask("/bff/chat/c1/stop", method="POST").read_head().status == 204
    assert served.wait_closed() == b""
    assert reader.until_cut() == b""
    run_with(post(connect(b)), upstream, ONE)


@pytest.mark.parametrize("fault", ["freeze", "restart"])
def test_live_streams_carry_on_without_redis_and_it_recovers(
    pair, upstream, connect, redis_server, fault
):
    a, b = pair
    served = run_with(client := post(connect(a)), upstream, ONE)
    follower = connect(b).ask(stream_path(client)).read_head()
    follower.expect(ONE)

    redis_server.freeze() if fault == "freeze" else redis_server.stop()
    served.send_chunk(TWO)
    client.expect(TWO)
    during = run_with(started_during := post(connect(a), "/bff/chat"), upstream, ONE)
    assert post(connect(a)).problem() == (429, "limit_reached")
    connect(a).ask(stream_path(client)).read_head().expect(ONE + TWO)
    connect(a).ask("/bff/chat/c1/stream").read_head().expect(ONE)
    assert connect(b).ask(stream_path(started_during)).problem() == (503, "store_unavailable")

    redis_server.thaw() if fault == "freeze" else redis_server.start()
    served.send_chunk(THREE)
    follower.expect(TWO + THREE)
    once_it_answers(connect, b, stream_path(client)).expect(ONE + TWO + THREE)
    late = once_it_answers(connect, b, "/bff/chat/c1/stream")
    during.end()
    assert late.whole() == ONE
    assert a.relay.lines(event="store_unavailable")
    assert a.relay.lines(event="store_recovered")


def test_an_outage_does_not_reorder_a_chats_runs(pair, upstream, connect, redis_server):
    a, b = pair
    redis_server.stop()
    run_with(first := post(connect(a), "/bff/chat"), upstream, NAMED).end()
    first.whole()
    served = run_with(second := post(connect(b), "/bff/chat"), upstream, TWO)
    a.relay.process.send_signal(signal.SIGSTOP)  # so that the older run is written last
    redis_server.start()
    with closing(redis.Redis(port=redis_server.port)) as stored:
        eventually(lambda: stored.keys("*:chat:*"), "the newer run's key")
        a.relay.process.send_signal(signal.SIGCONT)
        eventually(lambda: len(stored.keys("*:alive")) == 2, "both relays to be back")
    once_it_answers(connect, a, "/bff/chat/c1/stream").expect(TWO)
    served.send_chunk(THREE)
    second.expect(THREE)
    assert connect(a).ask("/bff/chat/c1/stop", method="POST").read_head().status == 204
    assert served.wait_closed() == b""


def test_a_follower_of_a_run_that_expired_in_an_outage_is_cut(
    pair, upstream, connect, redis_server
):
    a, b = pair
    run_with(post(connect(a)), upstream, ONE)  # keeps its relay showing life
    served = run_with(client := post(connect(a), "/brief/x"), upstream, ONE)
    follower = connect(b).ask(stream_path(client)).read_head()
    follower.expect(ONE)
    redis_server.stop()
    served.end()
    eventually(lambda: connect(a).ask(stream_path(client)).read_head().status == 404)
    redis_server.start()
    assert follower.until_cut() == b""


def test_giving_up_on_a_frozen_owner_does_not_close_its_chat(pair, upstream, connect):
    a, b = pair
    served = run_with(post(connect(a), "/bff/chat"), upstream, ONE)
    follower = connect(b).ask("/bff/chat/c1/stream").read_head()
    follower.expect(ONE)
    a.relay.process.send_signal(signal.SIGSTOP)
    assert follower.until_cut() == b""
    a.relay.process.send_signal(signal.SIGCONT)
    served.send_chunk(TWO)
    connect(b).ask("/bff/chat/c1/stream").read_head().expect(ONE + TWO)


def test_when_the_owner_dies_followers_are_cut_and_its_slots_expire(pair, upstream, connect):
    a, b = pair
    run_with(post(connect(a)), upstream, ONE)
    served = run_with(client := post(connect(a)), upstream, ONE)
    follower = connect(b).ask(stream_path(client)).read_head()
    served.send_chunk(TWO)
    follower.expect(ONE + TWO)
    a.relay.stop()
    assert post(connect(b)).problem() == (429, "limit_reached")
    follower.sock.settimeout(15)
    assert (client.until_cut(), follower.until_cut()) == (TWO, b"")
    assert not upstream.was_called()

    def probe():
        with closing(connect(b).ask("/bff/x", "Relay-Probe: 1")) as attempt:
            return attempt.read_head().status == 200

    eventually(probe, "the dead relay's slots to expire")


def test_followers_share_connections_and_made_up_ids_take_none(pair, upstream, connect, redis_url):
    a, b = pair
    served = run_with(client := post(connect(a)), upstream, ONE)
    followers = [connect(b).ask(stream_path(client)).read_head() for _ in range(40)]
    for number in range(40):
        assert connect(b).ask(f"/_relay/streams/{number:012x}{'0' * 32}").problem()[0] == 404
    served.send_chunk(TWO)
    for follower in followers:
        follower.expect(ONE + TWO)
    with closing(redis.Redis.from_url(redis_url)) as server:
        assert len(server.client_list()) < 20


def test_tls_and_a_password_by_url(start_relay, upstream, connect, cleanup, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    both = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    both.write_to_path(pem := str(tmp_path / "redis.pem"))
    tls = ["--tls-port", str(port), "--tls-cert-file", pem, "--tls-key-file", pem]
    server = RedisServer(tmp_path, *tls, "--tls-auth-clients", "no", "--requirepass", "pa/ss")
    cleanup.callback(server.stop)
    store = {"url": f"rediss://:pa%2Fss@127.0.0.1:{port}/1?ssl_ca_certs={ca_file}"}
    a, b = (start_relay(upstream.url, ROUTE, store=store) for _ in range(2))
    run_with(client := post(connect(a)), upstream, ONE).end()
    assert connect(b).ask(stream_path(client)).read_head().whole() == ONE
    assert "pa%2Fss" not in a.output()
