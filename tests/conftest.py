from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import RedisServer, chromium_options
from tests.support.relay import Relay
from tests.support.wire import Client, Upstream

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=10_000)
if settings.get_current_profile_name() != "long":
    settings.load_profile("seeded")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def threads():
    """For the end of an exchange that would block. It ends when its socket is closed."""
    pool = ThreadPoolExecutor(16)
    yield pool
    pool.shutdown(wait=False, cancel_futures=True)


@pytest.fixture
def start_relay(tmp_path_factory, cleanup):
    """Starts `relay serve`; takes what tests.support.relay.Relay does, but for the folder."""

    def start(*arguments, **sections):
        relay = Relay(tmp_path_factory.mktemp("relay"), *arguments, **sections).start()
        cleanup.callback(relay.check_health)
        cleanup.callback(relay.stop)
        return relay

    return start


@pytest.fixture
def start_upstream(cleanup):
    return lambda *arguments, **options: cleanup.enter_context(
        closing(Upstream(*arguments, **options))
    )


@pytest.fixture
def upstream(start_upstream):
    return start_upstream()


@pytest.fixture
def connect(cleanup):
    """Opens a raw client connection to anything that has a `port`."""
    return lambda server: cleanup.enter_context(closing(Client(server.port)))


@pytest.fixture
def redis_server(tmp_path_factory, cleanup):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    cleanup.callback(server.stop)
    return server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.fixture
async def browser():
    """Headless Chromium, through Playwright's async API."""
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(**chromium_options())
        yield chromium
        await chromium.close()
