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

    def attach(self, source: Source) -> None:
        """Name the source to pause, resume and abandon; any of them may be called at once."""

    def start(self, head: Head, body: bytes, complete: bool) -> None:
        """The head, with as much of the body as came with it."""

    def send(self, body: bytes) -> None:
        """More of the body; never empty."""
