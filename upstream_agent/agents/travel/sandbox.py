"""Runs a model's code in pydantic-monty: another process, with no files, sockets or environment."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from pydantic_monty import (
    AsyncMonty,
    CollectString,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
    ResourceLimits,
)

from upstream_agent.failures import TurnFailed

MAX_WORKERS = 32
MAX_SECONDS = 60
"""For a whole block, with its waits for a worker and for tools."""
MAX_PRINTED_BYTES = 64 * 2**10
MAX_REPORT_CHARACTERS = 4_000
LIMITS = ResourceLimits(
    max_feed_duration_secs=2, max_memory=32 * 2**20, max_total_sleep_secs=2, max_suspensions=200
)


@dataclass(frozen=True)
class Outcome:
    failed: bool
    report: str
    """What the block printed, then its error: for the model to read."""


@dataclass(frozen=True)
class Sandbox:
    pool: AsyncMonty
    limits: ResourceLimits

    async def run(self, code: str, functions: dict[str, Callable[..., Any]]) -> Outcome:
        printed = CollectString(MAX_PRINTED_BYTES)
        try:
            async with asyncio.timeout(MAX_SECONDS), self.pool.checkout(limits=self.limits) as vm:
                await vm.feed_run(code, external_lookup=functions, print_callback=printed)
            failed, ending = False, ""
        except (MontyRuntimeError, MontySyntaxError) as error:
            failed, ending = True, error.display()
        except MontyError as error:
            failed, ending = True, str(error)
        except TimeoutError:
            raise TurnFailed("code_timeout", "The agent's code took too long.") from None
        return Outcome(failed, (printed.output + ending)[-MAX_REPORT_CHARACTERS:])


@asynccontextmanager
async def open_sandbox(limits: ResourceLimits = LIMITS) -> AsyncIterator[Sandbox]:
    """Workers start when they are first needed."""
    async with AsyncMonty(min_processes=0, max_processes=MAX_WORKERS) as pool:
        yield Sandbox(pool, limits)
