"""Logins that must be asked for elsewhere: cached, with one lookup per cookie at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from time import time

from relay.auth.cache import Cache
from relay.auth.claims import Login
from relay.auth.refusals import unavailable

MAX_PENDING = 10_000


class Lookups:
    def __init__(self, look_up: Callable[[str], Awaitable[Login]]) -> None:
        self._look_up = look_up
        self._logins: Cache[str, Login] = Cache()
        self._pending: dict[str, asyncio.Future[Login]] = {}

    def cached(self, credential: str) -> Login | None:
        login = self._logins.get(credential)
        return login if login and login.expires > time() else None

    async def check(self, credential: str) -> Login:
        if not (lookup := self._pending.get(credential)):
            if len(self._pending) >= MAX_PENDING:
                raise unavailable(f"{MAX_PENDING} logins are already being looked up")
            lookup = self._pending[credential] = asyncio.ensure_future(self._look_up(credential))
            lookup.add_done_callback(lambda done: self._finish(credential, done))
        # One caller's leaving must not fail the others, or lose a rotated refresh token.
        await asyncio.wait([lookup])
        return lookup.result()

    def forget(self, credential: str) -> None:
        """Also disowns a lookup under way, whose answer may already be out of date."""
        self._logins.pop(credential, None)
        self._pending.pop(credential, None)

    async def finish_pending(self) -> None:
        await asyncio.gather(*self._pending.values(), return_exceptions=True)

    def _finish(self, credential: str, lookup: asyncio.Future[Login]) -> None:
        succeeded = not lookup.cancelled() and not lookup.exception()
        if self._pending.get(credential) is lookup:
            del self._pending[credential]
            if succeeded:
                self._logins.put(credential, lookup.result())
