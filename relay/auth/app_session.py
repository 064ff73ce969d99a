"""`[auth.session]`: an application's own opaque cookie, which only the application can judge."""

from time import time

import aiohttp

from relay.auth.claims import ClaimRules, Login
from relay.auth.fetch import read_json
from relay.auth.refusals import bad_login, unavailable
from relay.config.auth import SessionSettings

MAX_CONNECTIONS = 256
MAX_COOKIE_LENGTH = 4096
"""What browsers keep. The application would answer a longer one with an error of its own."""


class AppSession:
    def __init__(self, settings: SessionSettings, claim_rules: ClaimRules) -> None:
        self._settings = settings
        self._claim_rules = claim_rules
        self._app = settings.url.partition("?")[0]
        # Every user causes a call every few seconds, and aiohttp's costs a fraction of httpx's.
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS, keepalive_timeout=1),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=settings.timeout),
            headers={"Accept": "application/json", "User-Agent": "relay"},
            max_field_size=2**16,
        )

    async def look_up(self, cookie: str) -> Login:
        settings, app = self._settings, self._app
        if len(cookie) > MAX_COOKIE_LENGTH or not (cookie.isascii() and cookie.isprintable()):
            raise bad_login(f"the {settings.cookie} cookie is malformed")
        # A cache on the way that ignores cookies would answer for another user.
        headers = {"Cookie": f"{settings.cookie}={cookie}", "Cache-Control": "no-cache, no-store"}
        try:
            async with self._client.get(
                settings.url, headers=headers, allow_redirects=False
            ) as answer:
                if answer.status in (401, 403):
                    raise bad_login(f"{app} refused the cookie with {answer.status}")
                claims = await read_json(app, answer.status, answer.content.iter_any())
        except TimeoutError:
            raise unavailable(f"{app} did not answer in {settings.timeout:g} s") from None
        except aiohttp.ClientConnectorError as error:
            raise unavailable(f"{app} cannot be reached: {error}") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            # The text of these can quote the cookie.
            raise unavailable(f"{app} failed: {type(error).__name__}") from None
        return self._claim_rules.login(app, claims, time() + settings.cache_ttl)

    async def close(self) -> None:
        await self._client.close()
