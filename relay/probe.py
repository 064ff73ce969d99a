"""The stream that the relay plays itself when a request carries `Relay-Probe`.

The header's value is `1` for the defaults, or settings such as `frames=6, interval=0.3, cut=1`.
The same value always gives the same bytes at the same times, so a client that calls `script`
knows exactly what should reach it, and when.
"""

import hashlib
from dataclasses import dataclass

HEADER = "Relay-Probe"
MAX_SILENCE = 900.0
FRAME_START = b'data: {"type":"probe",'

# name: (default, least, most). At most 400 KiB, over at most 100 s plus the silence.
_SETTINGS = {
    "frames": (10, 2, 100),
    "interval": (0.15, 0, 1),  # seconds before each frame, the first included
    "size": (128, 128, 4096),  # bytes in each frame
    "silence": (0, 0, MAX_SILENCE),  # further seconds before the last frame
    "cut": (0, 0, 1),
}


@dataclass(frozen=True)
class Script:
    headers: list[tuple[bytes, bytes]]
    steps: list[tuple[float, bytes]]  # seconds to wait, then the bytes to send
    cut: bool  # end with a broken connection


def script(header_value: str) -> Script:
    """What to send for this header value. A ValueError's message never quotes the value."""
    settings = _settings(header_value)
    waits = [settings["interval"]] * int(settings["frames"])
    waits[-1] += settings["silence"]
    return Script(
        headers=[(b"Content-Type", b"text/event-stream; charset=utf-8"), (HEADER.encode(), b"1")],
        steps=[(wait, _frame(n, int(settings["size"]))) for n, wait in enumerate(waits, 1)],
        cut=bool(settings["cut"]),
    )


def _settings(header_value: str) -> dict[str, float]:
    settings: dict[str, float] = {name: default for name, (default, _, _) in _SETTINGS.items()}
    if header_value.strip() == "1":
        return settings
    for item in header_value.split(","):
        name, _, text = item.strip().partition("=")
        if name not in _SETTINGS:
            raise ValueError(f"{HEADER} takes 1, or name=number for any of {', '.join(_SETTINGS)}")
        _, least, most = _SETTINGS[name]
        whole = name not in ("interval", "silence")
        try:
            settings[name] = int(text) if whole else float(text)
            valid = least <= settings[name] <= most
        except ValueError:
            valid = False
        if not valid:
            kind = "a whole number" if whole else "seconds"
            raise ValueError(f"{HEADER}: {name} must be {kind} from {least:g} to {most:g}")
    return settings


def _frame(number: int, size: int) -> bytes:
    # The text shows a hop that re-encodes, escapes or rewrites markup. The padding does not
    # compress to nothing, so larger frames do fill a compressor's buffer.
    start = FRAME_START + f'"n":{number},"text":"é 流 🙂 <a>&","pad":"'.encode()
    end = b'"}\n\n'
    padding = hashlib.shake_128(start).hexdigest(size).encode()
    return start + padding[: size - len(start) - len(end)] + end
