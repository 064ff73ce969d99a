"""Serves the chat page: static files, with no login."""

from pathlib import Path

from aiohttp import web

_FOLDER = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def add_page(app: web.Application) -> None:
    files = {file.name: file for file in _FOLDER.iterdir() if file.suffix in _TYPES}

    async def serve(request: web.Request) -> web.FileResponse:
        file = files.get(request.match_info["name"] or "index.html")
        if file is None:
            raise web.HTTPNotFound
        content_type = f"{_TYPES[file.suffix]}; charset=utf-8"
        return web.FileResponse(file, headers={**_HEADERS, "Content-Type": content_type})

    app.router.add_get("/page/{name:[^/]*}", serve)
