"""User tokens for trying the relay out, where the config holds the login secret."""

from math import ceil
from time import time
from typing import Any

import jwt

from relay.config.auth import JwtSettings
from relay.errors import SetupError


def user_token(settings: JwtSettings | None, user: str, tenant: str, ttl: float) -> str:
    key, algorithm = (settings and settings.fixed_key()) or (None, None)
    if not settings or not isinstance(key, bytes):
        raise SetupError(
            "auth.jwt.secret: not set, so only your identity provider can make user tokens; "
            "`relay init --dev` writes a config that has one"
        )
    if settings.tenant and tenant != settings.tenant:
        raise SetupError(f"auth.jwt.tenant: every user is in {settings.tenant}; name that tenant")
    now = time()
    claims: dict[str, Any] = {
        "iss": settings.issuer,
        "aud": settings.audience[0],
        "iat": int(now),
        "exp": ceil(now + ttl),
        # An exact name is looked up before a path, so this suits a dotted one too.
        settings.user_claim: user,
        settings.tenant_claim: tenant,
    }
    return jwt.encode(claims, key, algorithm)
