"""What a worker keeps when its settings are loaded again, and whether it has room for more."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from relay.errors import RETRY_SOON, Failure
from relay.proxy.response import Response
from relay.store.open import Store
from relay.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from relay.telemetry.traces import Traces


def draining() -> Failure:
    return Failure("draining", "This relay is shutting down.", fields=[RETRY_SOON])


@dataclass(slots=True)
class Process:
    store: Store
    traces: Traces | None
    metrics: Metrics = field(default_factory=Metrics)
    # Dicts, since a large set takes several times the room.
    requests: dict[Response, None] = field(default_factory=dict)
    streams: dict[Response, None] = field(default_factory=dict)
    """The requests that count against `max_streams`."""
    max_streams: int = 0
    draining: bool = False
    port_is_open: bool = True

    def admit(self, response: Response) -> None:
        if len(self.streams) >= self.max_streams:
            response.keep_alive = False
            raise Failure(
                "overloaded", "The relay is full.", cause="max_streams", fields=[RETRY_SOON]
            )
        self.streams[response] = None

    def admit_run(self, response: Response) -> None:
        # With the port closed, this request was already on its way, and no proxy would repeat it.
        if self.draining and self.port_is_open:
            raise draining()
        self.admit(response)
