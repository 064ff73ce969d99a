"""Demo sign-in: hands a token to anyone on this machine. `relay serve` never runs it."""

import re

from aiohttp import web

from relay.auth.dev_token import user_token
from relay.config.auth import JwtSettings

USER = "demo"
TENANTS = ("acme", "globex")
TOKEN_SECONDS = 24 * 3600
_is_this_machine = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE).fullmatch


def sign_in_app(login: JwtSettings) -> web.Application:
    async def sign_in(request: web.Request) -> web.Response:
        _refuse_other_sites(request)
        tokens = {tenant: user_token(login, USER, tenant, TOKEN_SECONDS) for tenant in TENANTS}
        return web.json_response(
            {"user": USER, "tokens": tokens}, headers={"Cache-Control": "no-store"}
        )

    app = web.Application()
    app.router.add_post("/sign-in", sign_in)
    return app


def _refuse_other_sites(request: web.Request) -> None:
    """A site can point its own name at 127.0.0.1, but its requests still carry that name."""
    public_host = request.headers.get("X-Forwarded-Host", request.host)
    own_origin = f"http://{public_host}"
    if not (
        _is_this_machine(request.host)
        and _is_this_machine(public_host)
        and request.headers.get("Origin", own_origin) == own_origin
    ):
        raise web.HTTPForbidden(text="Demo sign-in is only for pages on localhost or 127.0.0.1.")
