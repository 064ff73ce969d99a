"""Checking a JWT: a user's, a provider's ID token or the relay's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import Any, Protocol

import jwt

from relay.auth.refusals import bad_login
from relay.config.keys import PublicKey

# Some applications number their users. The audience is checked below, for Cognito's sake.
_decoder = jwt.PyJWT(
    {"require": ["exp"], "verify_sub": False, "verify_jti": False, "verify_aud": False}
)
_REASONS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "the token has expired",
    jwt.ImmatureSignatureError: "the token is not valid yet (nbf or iat); check the clocks",
    jwt.InvalidSignatureError: "the token's signature does not match the key",
    jwt.InvalidAlgorithmError: "the token's algorithm is not the key's",
}
_MALFORMED = "the token is malformed"


@dataclass(slots=True)
class Key:
    material: PublicKey | bytes
    algorithm: str
    expires: float = inf
    """Moves with every fetch, and to zero on withdrawal; cached tokens watch it."""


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
    return header.get("kid"), header.get("alg")


@dataclass(frozen=True, slots=True)
class TokenRules:
    issuer: str
    audiences: Sequence[str]
    leeway: float

    def check(self, token: str, key: Key) -> dict[str, Any]:
        """The claims of a token that this key signed, for us, and that is valid now."""
        try:
            claims = _decoder.decode(token, key.material, [key.algorithm], leeway=self.leeway)
        except jwt.MissingRequiredClaimError as error:
            raise bad_login(f"the token's {error.claim} claim is missing") from None
        except (jwt.PyJWTError, ValueError) as error:
            # PyJWT's own words can quote the token.
            raise bad_login(_REASONS.get(type(error), _MALFORMED)) from None
        if type(claims["exp"]) not in (int, float) or claims["exp"] > 2**63:
            raise bad_login("the token's exp claim is not a time")
        if claims.get("iss") != self.issuer:
            raise bad_login(f"wrong issuer: {claims.get('iss')!r:.200}, not {self.issuer!r}")
        audience = claims.get("aud")
        if audience is None and claims.get("token_use") == "access":
            audience = claims.get("client_id")  # where Cognito's access tokens have it
        for name in audience if isinstance(audience, list) else (audience,):
            if name in self.audiences:
                return claims
        raise bad_login(f"wrong audience: {audience!r:.200}, not one of {self.audiences}")

    def expiry(self, claims: dict[str, Any]) -> float:
        return int(claims["exp"]) + self.leeway
