"""Measures a turn's model calls for its `stats` event."""

from dataclasses import dataclass, field
from time import monotonic

from upstream_agent.calls import milliseconds
from upstream_agent.events import Stats


@dataclass
class Usage:
    """One model call."""

    model: str | None
    started: float = field(default_factory=monotonic)
    first_token: float | None = None
    ended: float | None = None
    tokens: tuple[int, int] | None = None
    """In and out, if the provider counted them."""

    def saw_token(self) -> None:
        self.first_token = self.first_token or monotonic()

    def end(self) -> None:
        self.ended = monotonic()


def stats(calls: list[Usage]) -> Stats:
    if not calls:
        return Stats(iterations=0)
    counted = [call.tokens for call in calls if call.tokens]
    first_token = min((call.first_token for call in calls if call.first_token), default=None)
    return Stats(
        model=calls[-1].model,
        iterations=len(calls),
        generation_ms=milliseconds(sum(call.ended - call.started for call in calls if call.ended)),
        tokens_in=sum(tokens for tokens, _ in counted) if counted else None,
        tokens_out=sum(tokens for _, tokens in counted) if counted else None,
        first_token_ms=milliseconds(first_token - calls[0].started) if first_token else None,
    )
