"""Checking a JWT: a user's, a provider's ID token or the relay's own.

PyJWT reads the header and checks the signature. Its `decode` is not used: it walks the token a
character at a time, which costs more than the RSA does. A test holds the two to the same verdicts.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from time import time
from typing import Any, Protocol

import jwt
from jwt.utils import base64url_decode, base64url_encode

from relay.auth.refusals import bad_login
from relay.config.keys import ANY_TENANT, PublicKey

_MALFORMED = "the token is malformed"


@dataclass(slots=True)
class Key:
    material: PublicKey | bytes
    algorithm: str
    issuer: str = ""
    """Entra lists keys that may sign for only one of its tenants."""
    expires: float = field(default=inf, compare=False)
    """Moves with every fetch, and into the past on withdrawal; cached tokens watch it."""

    def signed(self, token: str) -> bool:
        message, _, written = token.encode().rpartition(b".")
        try:
            signature = base64url_decode(written)
        except ValueError:
            return False
        # The decoder skips stray characters, which would give one token endless spellings.
        if base64url_encode(signature) != written:
            return False
        return jwt.get_algorithm_by_name(self.algorithm).verify(message, self.material, signature)


class Keys(Protocol):
    async def find(self, token: str) -> Key: ...


@dataclass(frozen=True, slots=True)
class FixedKey:
    key: Key

    async def find(self, token: str) -> Key:
        return self.key


def bearer_token(authorization: str) -> str | None:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def key_hint(token: str) -> tuple[str | None, object]:
    """The `kid` and `alg` that a token claims: good for finding a key, and for nothing else."""
    if token.count(".") != 2 or not token.isascii():
        raise bad_login(_MALFORMED)
    return _read_header(token[: token.index(".")])


@lru_cache(maxsize=64)
def _read_header(segment: str) -> tuple[str | None, object]:
    try:
        header = jwt.get_unverified_header(f"{segment}..")
    except jwt.PyJWTError:
        raise bad_login(_MALFORMED) from None
    if "crit" in header:
        raise bad_login("the token needs an extension (crit)")
    return header.get("kid"), header.get("alg")


def _signed_claims(token: str, key: Key) -> dict[str, Any]:
    if key_hint(token)[1] != key.algorithm:
        raise bad_login(f"the token's algorithm is not the key's, {key.algorithm}")
    if not key.signed(token):
        raise bad_login("the token's signature does not match the key")
    try:
        claims = json.loads(base64url_decode(token.split(".")[1]).decode())
    except (ValueError, RecursionError):
        raise bad_login(_MALFORMED) from None
    if not isinstance(claims, dict):
        raise bad_login(_MALFORMED)
    return claims


@dataclass(frozen=True, slots=True)
class TokenRules:
    issuer: str
    audiences: Sequence[str]
    leeway: float

    def check(self, token: str, key: Key) -> dict[str, Any]:
        """The claims of a token that this key signed, for us, and that is valid now."""
        claims = _signed_claims(token, key)
        self._check_times(claims)
        self._check_issuer(claims, key)
        self._check_audience(claims)
        return claims

    def expiry(self, claims: dict[str, Any]) -> float:
        return float(claims["exp"]) + self.leeway

    def _check_times(self, claims: dict[str, Any]) -> None:
        if "exp" not in claims:
            raise bad_login("the token's exp claim is missing")
        now = time()
        for name in ("exp", "nbf", "iat"):
            moment = claims.get(name, 0)
            if type(moment) not in (int, float) or not abs(moment) < 2**63:
                raise bad_login(f"the token's {name} claim is not a time")
            if name == "exp":
                if moment + self.leeway <= now:
                    raise bad_login(f"the token expired {now - moment:.0f} s ago")
            elif moment - self.leeway > now:
                raise bad_login(
                    f"the token's {name} is {moment - now:.0f} s ahead; check the clocks"
                )

    def _check_issuer(self, claims: dict[str, Any], key: Key) -> None:
        issuer = self.issuer
        if ANY_TENANT in issuer:
            tenant = str(claims.get("tid"))
            issuer = issuer.replace(ANY_TENANT, tenant)
            if key.issuer and key.issuer.replace(ANY_TENANT, tenant) != issuer:
                raise bad_login("the token's key belongs to another issuer")
        if claims.get("iss") != issuer:
            raise bad_login(f"wrong issuer: {claims.get('iss')!r:.200}, not {issuer!r:.200}")

    def _check_audience(self, claims: dict[str, Any]) -> None:
        audience = claims.get("aud")
        if audience is None and claims.get("token_use") == "access":
            audience = claims.get("client_id")  # where Cognito's access tokens have it
        for name in audience if isinstance(audience, list) else (audience,):
            if name in self.audiences:
                return
        raise bad_login(f"wrong audience: {audience!r:.200}, not one of {self.audiences}")
