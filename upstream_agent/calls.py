"""A tool call from its announcement to its result."""

from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from upstream_agent.encoding import to_json
from upstream_agent.events import Thought, Tool, new_id

UNFINISHED = "The call did not finish."


class ToolError(ValueError):
    """A tool's refusal, in words for the model and the user."""


@dataclass
class Call:
    name: str
    args: dict[str, Any] | None
    id: str = field(default_factory=lambda: new_id("call"))
    started: float | None = field(default_factory=monotonic)

    def thought(self, content: str = "") -> Thought:
        return Thought(content or f"Calling {self.name}.", self.name, self.args, self.id)

    def returned(self, output: Any) -> Tool:
        return self._ended(output if isinstance(output, str) else to_json(output), output=output)

    def failed(self, error: str) -> Tool:
        return self._ended(error, error=error)

    def _ended(self, observation: str, **result: Any) -> Tool:
        duration = None if self.started is None else milliseconds(monotonic() - self.started)
        return Tool(self.id, self.name, observation, self.args, duration_ms=duration, **result)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
