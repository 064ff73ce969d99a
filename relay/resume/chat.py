"""What the relay knows of the AI SDK's chat protocol. No I/O."""

import json
import re
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any
from urllib.parse import unquote

from relay.model import Identity

_START_CHUNK = re.compile(rb'data:([^\r\n]*"start"[^\r\n]*)')
_START_IS_WITHIN = 16 * 1024
_ACTIONS = {("GET", b"stream"), ("POST", b"stop")}


def _key(*parts: str) -> str:
    return blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def owner_key(identity: Identity) -> str:
    return _key(identity.idp, identity.tenant, identity.user)


def chat_key(owner: str, chat_path: bytes, chat_id: str) -> str:
    return _key(owner, chat_path.decode(), chat_id)


class ChatPaths:
    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = {path.rstrip("/").encode() for path in paths}

    def posted_to(self, method: str, path: bytes) -> bytes | None:
        path = path.removesuffix(b"/")
        return path if method == "POST" and path in self._paths else None

    def action(self, method: str, path: bytes) -> tuple[bytes, str] | None:
        """The chat path and chat id, for `GET …/{id}/stream` and `POST …/{id}/stop`."""
        rest, _, action = path.rpartition(b"/")
        chat_path, _, chat_id = rest.rpartition(b"/")
        chat_path = chat_path.removesuffix(b"/")
        if (method, action) in _ACTIONS and chat_path in self._paths:
            return chat_path, unquote(chat_id)
        return None


def _json_object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)  # not orjson, which refuses half an emoji
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def posted_chat_id(body: bytes) -> str | None:
    chat_id = _json_object(body).get("id")
    return str(chat_id) if type(chat_id) in (str, int) else None


def names_its_message(stream: bytearray) -> bool:
    """If so, a client that already holds the message shows a replay of it only once."""
    lines = bytes(stream[:_START_IS_WITHIN]).splitlines()
    chunks = (_json_object(found[1]) for line in lines if (found := _START_CHUNK.match(line)))
    return any(chunk.get("type") == "start" and chunk.get("messageId") for chunk in chunks)
