from contextlib import AsyncExitStack

import pytest

from tests.support import hops


@pytest.fixture
async def serve():
    """Serves a handler until the test ends, and gives its URL."""
    async with AsyncExitStack() as stack:
        yield lambda handler: stack.enter_async_context(hops.serving(handler))
