"""One relay for all these tests, with a route for each kind of setting and one upstream port."""

import pytest

from tests.support.processes import free_port
from tests.support.relay import Relay

BRIEF = 0.3
ROUTES = {
    "bff": {"audience": "agent"},
    "bff/admin": {"audience": "admin"},
    "page": {"public": True},
    "cookies": {"forward_cookies": ["theme"], "strip_headers": ["X-Internal"]},
    "small": {"max_body": 1000},
    "first-byte": {"first_byte_timeout": BRIEF},
    "idle": {"idle_timeout": BRIEF},
    "stall": {"client_stall_timeout": BRIEF},
    "patient": dict.fromkeys(["first_byte_timeout", "idle_timeout", "client_stall_timeout"], 1),
    "beat": {"heartbeat": 0.05},
    "beat-idle": {"heartbeat": 0.05, "idle_timeout": BRIEF},
}


@pytest.fixture(scope="session")
def upstream_port():
    return free_port()


@pytest.fixture(scope="session")
def shared_relay(tmp_path_factory, upstream_port):
    url = f"http://127.0.0.1:{upstream_port}/api/"
    routes = {
        name.replace("/", "-"): {"prefix": f"/{name}/", "upstream": url, **settings}
        for name, settings in ROUTES.items()
    }
    routes["named"] = {"prefix": "/named", "upstream": f"http://localhost:{upstream_port}"}
    routes["closed"] = {"prefix": "/closed/", "upstream": f"http://127.0.0.1:{free_port()}/"}
    relay = Relay(tmp_path_factory.mktemp("relay"), routes=routes).start()
    yield relay
    relay.stop()


@pytest.fixture
def relay(shared_relay):
    yield shared_relay
    shared_relay.check_health()


@pytest.fixture
def upstream(start_upstream, upstream_port):
    return start_upstream(upstream_port)


@pytest.fixture
def client(connect, relay, upstream):
    return connect(relay)


@pytest.fixture
def outcome(relay):
    """The outcome in the one log line of a client's latest response."""

    def of(client):
        request_id = client.header("X-Request-Id")
        relay.line(request_id=request_id)
        (line,) = relay.lines(request_id=request_id)
        return line["outcome"]

    return of
