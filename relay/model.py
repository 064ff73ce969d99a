"""The few values that every layer shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

Field = tuple[bytes, bytes]


class Outcome(StrEnum):
    """How a request ended: one word, the same in the log, the metrics and the docs."""

    COMPLETED = "completed"
    REJECTED = "rejected"
    CLIENT_LEFT = "client_left"
    CLIENT_STALLED = "client_stalled"
    STOPPED = "stopped"
    UPSTREAM_UNREACHABLE = "upstream_unreachable"
    UPSTREAM_TIMEOUT = "upstream_timeout"
    UPSTREAM_STALLED = "upstream_stalled"
    UPSTREAM_BROKE = "upstream_broke"
    SHUTDOWN = "shutdown"
    INTERNAL = "internal"


@dataclass(frozen=True, slots=True)
class Identity:
    """A signed-in user, however they signed in."""

    idp: str
    """Who vouched for the user; ids can collide across logins."""
    tenant: str
    user: str
    scopes: frozenset[str] = frozenset()
    roles: frozenset[str] = frozenset()
    copied_claims: bytes = b""
    """The claims to copy into the service token, as a JSON object; empty for none."""


@dataclass(slots=True)
class Head:
    """A response's status and headers, ready for the client but for the framing."""

    status: int
    reason: bytes
    fields: bytes
    """Header lines, each ending in CRLF."""
    length: int | None = None
    plain_events: bool = False
    """Uncompressed SSE of unknown length: the one kind of body that takes heartbeats."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A whole response that the relay makes itself. Nobody may cache it."""

    status: int
    fields: Sequence[Field] = ()
    body: bytes = b""


def header_lines(fields: Sequence[Field]) -> bytes:
    return b"".join([b"%b: %b\r\n" % field for field in fields])


class Source(Protocol):
    """Where a response's bytes come from, as seen by whoever takes them."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def abandon(self, outcome: Outcome) -> None:
        """Nobody will take any more bytes, for this reason."""


class Sink(Protocol):
    """Where a response's bytes go. Called from read callbacks, so nothing here may wait."""

    def attach(self, source: Source | None) -> None:
        """Names the source to pause, resume and abandon, perhaps at once; None when it is done."""

    def start(self, head: Head, body: bytes, complete: bool) -> None:
        """The head, with as much of the body as came with it."""

    def send(self, body: bytes, chunk: bytes | None = None) -> None:
        """More of the body; never empty. `chunk` is the same bytes, if they came ready framed."""


class Record:
    """What is known of one request, for its log line, metrics and span. Times are monotonic."""

    __slots__ = (
        "client",
        "detached",
        "first_byte_at",
        "headers_at",
        "identity",
        "last_byte_at",
        "longest_gap",
        "method",
        "outcome",
        "path",
        "request_id",
        "resumed",
        "route",
        "sent",
        "started_at",
        "status",
    )

    def __init__(self, request_id: str, method: str, client: str, now: float) -> None:
        self.request_id = request_id
        self.method = method
        self.client = client
        """The client's address, then those of the trusted proxies on the way."""
        self.path = b""
        self.route = ""
        self.identity: Identity | None = None
        self.status = 0
        self.outcome = Outcome.COMPLETED
        self.resumed = False
        self.detached = False
        self.sent = 0
        self.started_at = now
        self.headers_at = self.first_byte_at = self.last_byte_at = 0.0
        self.longest_gap = -1.0
