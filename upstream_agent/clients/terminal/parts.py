"""How each part of an answer looks. All of the agent's text passes through `clean`."""

import json
import re
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.spinner import Spinner
from rich.syntax import Syntax
from rich.text import Text

from upstream_agent.clients.terminal.stream import Frame

# Controls but for tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_VALUE_WIDTH = 32
_RESULT_WIDTH = 80
_STATS = {
    "model": "{}",
    "turns": "turn {}",
    "iterations": "model calls: {}",
    "tokens_in": "{} tokens in",
    "tokens_out": "{} tokens out",
    "first_token_ms": "first token in {} ms",
    "generation_ms": "generated in {} ms",
}


def clean(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _UNSAFE.sub("", text)


def one_line(value: Any, width: int) -> str:
    text = Text(" ".join(clean(value).split()))
    text.truncate(width, overflow="ellipsis")
    return text.plain


def _pairs(record: Any, width: int) -> list[tuple[str, str]]:
    items = record.items() if isinstance(record, dict) else ()
    return [(one_line(name, width), one_line(value, width)) for name, value in items]


def _listed(record: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in _pairs(record, _VALUE_WIDTH))


class Painter:
    """With no `width`, the output is not a terminal, and gets no boxes."""

    def __init__(self, width: int | None) -> None:
        self._width = width

    def paint(self, part: Frame, running: bool) -> RenderableType:
        match part:
            case {"type": "thought", "tool": _} | {"type": "tool"}:
                return self._call(part, running)
            case {"type": "thought", "content": content}:
                return Text(clean(content), "dim italic")
            case {"type": "code_started"} if running:
                return Spinner("dots", Text("Writing Python…", "dim"), style="cyan")
            case {"type": "code", "code": code}:
                return self._code(clean(code))
            case {"type": "exit", "name": name, "output": output}:
                return self._banner(name, output, "green" if name == "booked" else "yellow")
            case {"type": "interrupt", "value": {"question": question} as value}:
                return self._banner(question, value.get("args"), "yellow")
            case {"type": "interrupt", "value": value}:
                return self._banner(value, None, "yellow")
            case {"type": "stats"}:
                known = (words.format(part[name]) for name, words in _STATS.items() if name in part)
                return Text(clean(" · ".join(known)), "dim")
            case {"type": "error", "message": message}:
                return Text(clean(message), "red")
            case {"text": text}:
                answer = Text.assemble(clean(text), ("▌" if running else "", "cyan"))
                return Padding(answer, (1, 0), expand=False) if self._width else answer
        return Text()

    def _call(self, part: Frame, running: bool) -> RenderableType:
        line = Text.assemble(
            (one_line(part.get("name", part.get("tool")), _VALUE_WIDTH), "bold"),
            f"({_listed(part.get('args', part.get('input')))})",
        )
        mark, took = ("?", "yellow"), Text()
        if part["type"] == "tool":
            mark = ("✗", "red") if "error" in part else ("✓", "green")
            result = _listed(part.get("output")) or part.get("observation", "")
            line.append(
                f" → {one_line(result, _RESULT_WIDTH)}", "red" if "error" in part else "dim"
            )
            if "duration_ms" in part:
                took = Text(f" {one_line(part['duration_ms'], _VALUE_WIDTH)} ms", "cyan")
        if self._width and line.cell_len > (room := self._width - 2 - took.cell_len):
            line.truncate(max(room, 1), overflow="ellipsis")
        if running and part["type"] == "thought":
            return Spinner("dots", line, style="cyan")
        return Text.assemble(mark, " ", line, took)

    def _code(self, code: str) -> RenderableType:
        if not self._width:
            return Text(code)
        source = Syntax(code, "python", theme="ansi_dark", word_wrap=True)
        return Panel(source, title="Python", title_align="left", border_style="dim")

    def _banner(self, title: Any, record: Any, colour: str) -> RenderableType:
        heading = clean(title)
        text = Text.assemble((heading[:1].upper() + heading[1:], f"bold {colour}"))
        match record:
            case {"amount": int(dollars)}:
                record = record | {"amount": f"${dollars:,}"}
        pairs = _pairs(record, 200)
        indent = max((len(name) for name, _ in pairs), default=0)
        for name, value in pairs:
            text.append(f"\n{name.replace('_', ' '):{indent}}  ", "dim").append(value)
        return Panel.fit(text, border_style=colour) if self._width else text
