"""How a log is written as a Redis stream. No I/O.

An entry's id is `END-PHASE`: the offset after its data, and a number that rises as the run gets
its head, is dropped and ends. So an entry sent twice is harmless and a hole shows. Field `d` is
the data. Field `i`, in the first entry and where the phase changes, is all else, as JSON.
"""

import orjson

from relay.model import Head, Outcome
from relay.store.log import Log

Position = tuple[int, int]
_HEAD, _DROPPED, _ENDED = 2, 4, 8


def phase(log: Log, end: int) -> int:
    ended = log.ending is not None and end == log.size
    return 1 + _HEAD * (log.head is not None) + _DROPPED * log.dropped + _ENDED * ended


def has_ended(log_phase: int) -> bool:
    return log_phase >= _ENDED


def info(log: Log) -> bytes:
    head = log.head
    return orjson.dumps(
        {
            "route": log.route,
            "chat": log.chat,
            "retention": log.retention,
            "ending": log.ending,
            "head": head
            and {
                "status": head.status,
                "reason": head.reason.decode("latin-1"),
                "fields": head.fields.decode("latin-1"),
                "plain_events": head.plain_events,
            },
        }
    )


def position(entry_id: bytes) -> Position:
    end, _, entry_phase = entry_id.partition(b"-")
    return int(end), int(entry_phase)


def apply(log: Log, at: Position, fields: dict[bytes, bytes]) -> None:
    """Brings a copy of the log forward by one entry."""
    (end, entry_phase), data = at, fields[b"d"]
    known = orjson.loads(fields[b"i"]) if fields[b"i"] else {}
    if known:
        log.route, log.chat, log.retention = known["route"], known["chat"], known["retention"]
        if (head := known["head"]) and not log.head:
            reason, lines = head["reason"].encode("latin-1"), head["fields"].encode("latin-1")
            log.start(Head(head["status"], reason, lines, None, head["plain_events"]))
    missing = end - log.size
    if entry_phase & _DROPPED or missing > len(data):
        log.drop()
    elif missing > 0:
        log.append(data[-missing:])
    if known and has_ended(entry_phase):
        log.end(Outcome(known["ending"]))
