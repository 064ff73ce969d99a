"""Any value as one line of JSON, and as a server-sent event."""

import json
from typing import Any

from pydantic_core import to_jsonable_python

SSE_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
}


def to_json(value: Any) -> str:
    """Tools return what they like: dates, models, NaN. All of it must become valid JSON."""
    plain = to_jsonable_python(value, inf_nan_mode="null", bytes_mode="base64", fallback=str)
    line = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
    # Python's splitlines(), and so httpx's iter_lines(), would end the line at these.
    for separator in "\x85\u2028\u2029":
        line = line.replace(separator, f"\\u{ord(separator):04x}")
    return line


def frame(kind: str, /, **fields: Any) -> bytes:
    """Every frame is made here. Half a surrogate pair, as models send, becomes a JSON escape."""
    return f"data: {to_json({'type': kind, **fields})}\n\n".encode(errors="backslashreplace")
