"""Command lines for `upstream-agent serve`."""

import sys

AGENT = [sys.executable, "-m", "upstream_agent"]

_HIDE_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(
    ["langchain_core", "langchain_openai", "langgraph", "openai", "pydantic_monty"]
))
import upstream_agent.__main__
"""
AGENT_WITHOUT_EXTRA = [sys.executable, "-c", _HIDE_EXTRA]


def serving(*options, program=AGENT):
    def command(port, jwks_url):
        return [*program, "serve", f"--listen=127.0.0.1:{port}", f"--jwks-url={jwks_url}", *options]

    return command
