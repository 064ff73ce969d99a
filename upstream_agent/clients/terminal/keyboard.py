"""Reading from a person: a line, or one of some choices."""

import os
import re
import readline
import sys
import termios
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from upstream_agent.clients.terminal.parts import one_line

PROMPT = "❯ "
_KEY = re.compile(r"\x1b[\[O][0-9;]*.|.", re.DOTALL)
_MOVES = {"A": -1, "D": -1, "B": 1, "C": 1}
_HINT = "↑ ↓ to choose, Enter to send, or just type"


@contextmanager
def keys_unechoed(when: int = termios.TCSADRAIN) -> Iterator[None]:
    settings = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, when)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, settings)


def read_line(start: str = "") -> str:
    if (entered := re.match(r"(.*?)[\r\n]", start)) is not None:
        print(PROMPT + entered[1])
        return entered[1]
    readline.set_startup_hook(lambda: readline.insert_text(start))
    return input(PROMPT)


def choose(console: Console, labels: Sequence[str]) -> str:
    """The chosen label, or a line that was typed instead."""
    # Keys pressed before the choices appeared are dropped: an early Enter must not approve.
    with (
        keys_unechoed(termios.TCSAFLUSH),
        Live(console=console, auto_refresh=False, transient=True) as live,
    ):
        chosen, typed = _run_menu(live, labels)
    if chosen is None:
        return read_line(typed)
    console.print(Text(PROMPT + one_line(chosen, console.width)))
    return chosen


def _run_menu(live: Live, labels: Sequence[str]) -> tuple[str | None, str]:
    at = 0
    while True:
        menu = Text()
        for index, label in enumerate(labels):
            mark, style = ("›", "bold reverse cyan") if index == at else (" ", "")
            menu.append(f"{mark} {one_line(label, live.console.width - 4)} ", style).append("\n")
        live.update(menu.append(_HINT, "dim"), refresh=True)
        pressed = os.read(sys.stdin.fileno(), 4096).decode(errors="ignore") or "\x04"
        for found in _KEY.finditer(pressed):
            key = found[0]
            if len(key) > 1:
                at = (at + _MOVES.get(key[-1], 0)) % len(labels)
            elif key in "\r\n":
                return labels[at], ""
            elif key == "\x04":
                raise EOFError
            elif key == "\x1b":
                return None, ""
            elif key.isprintable():
                return None, pressed[found.start() :]
