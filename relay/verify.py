"""For an agent behind the relay: check the service token, and learn who is calling.

verifier = Verifier("http://relay:8080/_relay/jwks.json", audience="agent")
caller = await verifier.verify(request.headers)  # raises Unverified
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import time
from types import MappingProxyType
from typing import Any, NamedTuple
from urllib.parse import unquote

from relay.auth.cache import Cache
from relay.auth.key_cache import KeyCache, KeySource
from relay.auth.refusals import bad_login, no_login
from relay.auth.tokens import Key, TokenRules, bearer_token
from relay.errors import Failure, RelayError

__all__ = ["Caller", "Unverified", "Verifier"]

_log = logging.getLogger(__name__)


class Unverified(RelayError):
    """The request did not come through the relay (401), or there is no telling yet (503).

    The text is safe to log and to send.
    """

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True, slots=True)
class Caller:
    idp: str
    """Who vouched for the user; ids can collide across logins."""
    tenant: str
    user: str
    claims: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The whole token, with any claims that the relay copied into it."""


class _Verified(NamedTuple):
    caller: Caller
    key: Key
    expires: float


class Verifier:
    """Make one and keep it. It fetches the relay's keys when first needed, and needs no closing."""

    def __init__(
        self, jwks_url: str, audience: str = "agent", issuer: str = "relay", leeway: float = 5
    ) -> None:
        self._rules = TokenRules(issuer, [audience], leeway)
        self._keys = KeyCache(
            KeySource(issuer, jwks_url, use_proxy=False),
            lambda cause: _log.warning("cannot fetch the relay's keys: %s", cause),
        )
        self._verified: Cache[str, _Verified] = Cache()

    async def verify(self, headers: Mapping[str, str]) -> Caller:
        """`headers` is any mapping that ignores letter case, as every framework's does."""
        try:
            caller = await self._caller(headers.get("authorization", ""))
        except Failure as failure:
            reason = failure.cause if failure.status == 401 else "the relay's keys are unavailable"
            raise Unverified(failure.status, reason) from None
        if unquote(headers.get("x-tenant-id", "")) != caller.tenant:
            raise Unverified(401, "X-Tenant-Id does not agree with the token")
        if (user := headers.get("x-user-id")) is not None and unquote(user) != caller.user:
            raise Unverified(401, "X-User-Id does not agree with the token")
        return caller

    async def _caller(self, authorization: str) -> Caller:
        if not (token := bearer_token(authorization)):
            raise no_login("the request has no bearer token")
        await self._keys.catch_up()
        entry = self._verified.get(token)
        if entry and entry.expires > time() < entry.key.expires:
            return entry.caller
        key = await self._keys.find(token)
        claims = self._rules.check(token, key)
        for name in ("idp", "tenant_id", "sub"):
            if not claims.get(name) or not isinstance(claims[name], str):
                raise bad_login(f"the token's {name} claim is missing")
        caller = Caller(claims["idp"], claims["tenant_id"], claims["sub"], MappingProxyType(claims))
        self._verified.put(token, _Verified(caller, key, self._rules.expiry(claims)))
        return caller
