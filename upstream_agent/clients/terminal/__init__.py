"""`upstream-agent chat`: plain frames in a terminal."""

from upstream_agent.clients.terminal.session import chat

__all__ = ["chat"]
