"""The little that the relay knows about server-sent events. No I/O.

A line ends in CRLF, LF or CR, and a blank line ends an event.
"""

HEARTBEAT = b": relay keep-alive\n\n"

STREAM_START = b"\n\n"
"""Stands for the bytes before a stream's first, since the start is between events too."""

TAIL_SIZE = 3
"""How many of the last bytes `between_events` needs."""

# Not "\n\r": there an LF is probably on its way, and must stay beside its CR.
_EVENT_ENDS = (b"\n\n", b"\r\r", b"\n\r\n", b"\r\r\n")


def between_events(tail: bytes) -> bool:
    return tail.endswith(_EVENT_ENDS)
