"""Throwaway keys, certificates and users' tokens."""

import ssl
import time
from pathlib import Path

import jwt
import trustme
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

AUDIENCE = "relay"
KEY_ID = "bench"
USERS_PER_TENANT = 25


def tenant_of(user: int) -> str:
    return f"tenant-{user // USERS_PER_TENANT}"


class Keys:
    """Writes user.pub (checks users' tokens), relay.key (signs service tokens) and ca.pem."""

    def __init__(self, folder: Path, issuer: str) -> None:
        self.issuer = issuer
        self._user_key = rsa.generate_private_key(65537, 2048)
        self._tokens: list[str] = []
        public = self._user_key.public_key()
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(public, as_dict=True)
        self.jwks = {"keys": [{**jwk, "kid": KEY_ID, "alg": "RS256"}]}
        (folder / "user.pub").write_bytes(
            public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        )

        service_key = ec.generate_private_key(ec.SECP256R1())
        (folder / "relay.key").touch(0o600)
        (folder / "relay.key").write_bytes(
            service_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        )

        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        self.server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1", "localhost").configure_cert(self.server_tls)

    def token(self, user: int, **more_claims: str) -> str:
        now = int(time.time())
        claims = {
            "iss": self.issuer,
            "aud": AUDIENCE,
            "iat": now,
            "exp": now + 86400,
            "sub": f"user-{user}",
            "email": f"user-{user}@example.com",  # oauth2-proxy wants one
            "tenant_id": tenant_of(user),
        }
        return jwt.encode(claims | more_claims, self._user_key, "RS256", {"kid": KEY_ID})

    def tokens(self, users: int) -> list[str]:
        """One token a user. Each is signed once, as signing is slower than the load."""
        self._tokens += [self.token(user) for user in range(len(self._tokens), users)]
        return self._tokens[:users]
