"""What deploy/nginx.conf promises besides latency, between bare sockets."""

import json
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from relay.testing.nginx import shipped_config
from tests.support.processes import eventually
from tests.support.relay import bearer
from tests.support.wire import CHUNKED, open_stream


@pytest.fixture
def client_of(connect):
    return lambda nginx: connect(SimpleNamespace(port=httpx.URL(nginx.url).port))


@pytest.fixture
def nginx(start_nginx, upstream):
    """With the scripted upstream in the relay's place."""
    return start_nginx(shipped_config(), upstream.url)


def test_the_packaged_file_is_the_deployed_one():
    deployed = Path(__file__).parents[2] / "deploy/nginx.conf"
    assert shipped_config().read_bytes() == deployed.read_bytes()


def test_the_target_is_untouched_and_the_logs_hold_no_secret(nginx, upstream, client_of):
    target = "/bff//a%2Fb/../%7Ec?q=a%20b&code=s3cret"
    client = client_of(nginx).ask(target, "Cookie: sid=s3cret", "Referer: /?code=s3cret")
    served = upstream.request()
    assert served.first_line == f"GET {target} HTTP/1.1"
    served.close()
    assert client.read_head().status == 502
    line = eventually(nginx.access_log.read_text)
    assert json.loads(line)["status"] == "502"
    assert "s3cret" not in line + nginx.error_log.read_text()


def test_an_upload_is_passed_on_as_it_comes(nginx, upstream, client_of):
    client = client_of(nginx).ask("/bff/x", CHUNKED, method="POST")
    client.send_chunk(b"first")
    upstream.request().expect(b"first")


@pytest.mark.parametrize("method", ["PATCH", "POST"])
def test_a_request_that_was_sent_is_not_sent_again(start_nginx, upstream, client_of, method):
    client = client_of(start_nginx(shipped_config(), [upstream.url, upstream.url]))
    client.ask(method=method)
    upstream.request().close()
    assert client.read_head().status == 502
    assert not upstream.was_called()


def test_the_connection_to_the_relay_is_reused(nginx, upstream, client_of):
    client = client_of(nginx)
    for _ in range(2):
        client.ask()
        upstream.request().respond()
        client.read_head().whole()
    assert len(upstream.served) == 1


@pytest.mark.parametrize(("trusted", "scheme"), [("", "http"), ("127.0.0.1 1;", "https")])
def test_only_a_listed_proxy_sets_the_scheme(start_nginx, upstream, client_of, trusted, scheme):
    nginx = start_nginx(shipped_config(), upstream.url, replace={"# 10.0.0.0/8 1;": trusted})
    claims = (
        "X-Forwarded-Proto: https",
        "X-Forwarded-Host: other.test",
        "X-Forwarded-For: 192.0.2.1",
    )
    client_of(nginx).ask("/bff/x", *claims)
    served = upstream.request()
    assert served.header("X-Forwarded-Proto") == scheme
    assert served.header("X-Forwarded-Host") == "relay.test"
    assert served.header("X-Forwarded-For") == "192.0.2.1, 127.0.0.1"


def test_sizes_and_cuts_through_the_relay(start_nginx, start_relay, upstream, client_of):
    nginx = start_nginx(shipped_config(), start_relay(upstream.url, {"max_body": "6MiB"}).url)

    body, large = b"b" * 5 * 2**20, "h" * 30_000
    client = client_of(nginx)
    uploading = threading.Thread(
        target=client.ask,
        args=("/bff/x", "Cookie: sso=" + "c" * 12 * 1024),
        kwargs={"method": "POST", "body": body},
    )
    uploading.start()
    served = upstream.request()
    assert served.whole() == body
    uploading.join()
    served.respond(f"X-Large: {large}")
    assert client.read_head().header("X-Large") == large

    refused = httpx.post(f"{nginx.url}/bff/x", content=body * 2, headers=bearer())
    assert (refused.status_code, refused.json()["code"]) == (413, "too_large")

    client = client_of(nginx).ask()
    served = open_stream(client, upstream)

    def send_and_break():
        served.send_chunk(body)
        served.sock.shutdown(socket.SHUT_WR)

    threading.Thread(target=send_and_break).start()
    assert client.until_cut() == body
