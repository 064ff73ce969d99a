"""Calls to an identity provider or an application: bounded in time and size, and never blocking."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from relay.auth.refusals import unavailable

if TYPE_CHECKING:
    import httpx

MAX_ANSWER_BYTES = 2**20


@cache
def _tls_context() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()


def new_client(*, use_proxy: bool, **options: Any) -> "httpx.AsyncClient":
    """Slow the first time, for the imports and the certificates. It keeps no cookies."""
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    import httpx

    return httpx.AsyncClient(
        verify=_tls_context(),
        trust_env=use_proxy,
        timeout=None,
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        headers={"Accept": "application/json", "User-Agent": "relay"},
        **options,
    )


@asynccontextmanager
async def calling(peer: str, timeout: float) -> AsyncIterator[None]:
    """Gives the calls inside one deadline, and turns their failure into a 503."""
    import httpx

    try:
        async with asyncio.timeout(timeout):
            yield
    except TimeoutError:
        raise unavailable(f"{peer} did not answer in {timeout:g} s") from None
    except httpx.ConnectError as error:
        raise unavailable(f"{peer} cannot be reached: {error}") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        # The text of a protocol error can quote a header.
        raise unavailable(f"{peer} failed: {type(error).__name__}") from None


async def read_json(peer: str, response: "httpx.Response") -> Any:
    if response.status_code != 200:
        raise unavailable(f"{peer} answered {response.status_code}")
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) > MAX_ANSWER_BYTES:
            raise unavailable(f"{peer} sent more than {MAX_ANSWER_BYTES} bytes")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise unavailable(f"{peer} did not answer with JSON") from None


async def get_object(
    peer: str, url: str, timeout: float, *, use_proxy: bool = True, bearer: str = ""
) -> tuple[dict[str, Any], "httpx.Headers"]:
    """A JSON object and the headers it came with, over a connection of its own."""
    client = await asyncio.to_thread(new_client, use_proxy=use_proxy)
    headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
    async with calling(peer, timeout), client, client.stream("GET", url, headers=headers) as answer:
        document = await read_json(peer, answer)
    if not isinstance(document, dict):
        raise unavailable(f"{peer} did not answer with a JSON object")
    return document, answer.headers


async def discover(issuer: str, timeout: float) -> dict[str, Any]:
    """The provider's description of itself (OpenID Connect Discovery, section 4)."""
    url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
    metadata, _ = await get_object(url, url, timeout)
    if metadata.get("issuer") != issuer:
        named = metadata.get("issuer")
        raise unavailable(f"{url} names the issuer {named!r:.200}; set issuer to exactly that")
    return metadata


def endpoint(metadata: dict[str, Any], name: str) -> str:
    url = metadata.get(name)
    schemes = "https://" if metadata["issuer"].startswith("https:") else ("https://", "http://")
    if not isinstance(url, str) or not url.startswith(schemes) or not url.isprintable():
        raise unavailable(f"the provider's discovery document has no usable {name}")
    return url
