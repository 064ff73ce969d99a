"""An offline stand-in for the model: it picks a block of code by keywords. The code really runs."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence

from upstream_agent.agents.meter import Usage
from upstream_agent.agents.travel.writing import FEEDBACK, Token
from upstream_agent.conversations import Said

_SECONDS_PER_LINE = 0.06
_ASK_NAME = "What is the traveller's name?"

_DESTINATION = re.compile(r"\b(moon|mars|europa)\b", re.IGNORECASE)
_DATE = re.compile(r"\b(\d{4}-\d\d-\d\d)\b")
_NAME = re.compile(
    # The name ends with its clause. The dot of an initial or a title does not end it.
    r"\bname is\s+(.{1,100}?)"
    r"(?:(?<!\b\w)(?<!\bDr)(?<!\bM[rs])(?<!\bMrs)\.(?!\S)|[,;!?\n。，！]| and |\.?$)",
    re.IGNORECASE,
)
_BOOK = re.compile(r"\b(book|reserve)\b", re.IGNORECASE)
_BOOK_THAT = re.compile(r"\b(book|reserve)\s+(it\b|that\b|the first\b|\d)", re.IGNORECASE)
_CANCEL = re.compile(
    r"\b(cancel|never mind|forget it|don['’]t|do not|^no(,? thank.*)?\W*$)\b", re.IGNORECASE
)
_QUESTION = re.compile(r"(^|[.?!] )(how|what|where|when|why|which)\b[^.?!]*", re.IGNORECASE)

_LIST = """\
offers = (await list_destinations())["destinations"]
say("We fly to " + ", ".join(f"{o['name']} (${o['price']:,})" for o in offers) + ".")
buttons([{"label": o["name"], "value": f"Book {o['name']}"} for o in offers])
listen()"""

_OFFER_DATES = """\
dates = (await check_availability(destination))["dates"]
say(f"{remark}The next launches to {destination} are on {', '.join(dates)}.")
buttons([{"label": d, "value": f"Book {destination} on {d}"} for d in dates])
listen()"""

_BOOK_AND_PAY = """\
offers = (await list_destinations())["destinations"]
price = {o["name"]: o["price"] for o in offers}[destination]
dates = (await check_availability(destination))["dates"]
date = wanted or dates[0]
reservation = await book(destination=destination, date=date, traveller=traveller)
assert reservation["total"] == price
payment = await pay(reservation["reservation_id"])
booked(payment["confirmation_id"], destination, date, traveller, payment["amount"])"""


class ScriptedWriter:
    name = "scripted (offline)"
    notice = "No --model is set, so an offline scripted model writes the code. It really runs."

    def __init__(self, pace: float) -> None:
        self._pace = pace

    async def write(self, messages: Sequence[Said], usage: Usage) -> AsyncGenerator[Token, None]:
        for line in f"```python\n{_code(messages)}\n```".splitlines(keepends=True):
            await asyncio.sleep(_SECONDS_PER_LINE * self._pace)
            yield Token(line)


def _code(messages: Sequence[Said]) -> str:
    said = _open_request(messages)
    traveller = _latest(_NAME, said)
    asked = [_NAME.sub("", text) for text in said]  # Bruno Mars may want the Moon
    if _CANCEL.search(asked[-1]):
        return 'say("All right, I will not book anything more.")\ncancelled("The user said so.")'
    orders = [n for n, text in enumerate(asked) if _BOOK.search(_QUESTION.sub("", text))]
    # A new request to book takes nothing but the name from earlier ones, unless it points back.
    current = asked[orders[-1] :] if orders else asked
    destination = _latest(_DESTINATION, asked if _BOOK_THAT.search(current[0]) else current)
    if destination is None or (asked[-1].lower().startswith("where") and len(current) > 1):
        return _LIST
    destination = destination.capitalize()
    if messages[-1].text.startswith(FEEDBACK):
        return _with(_OFFER_DATES, destination=destination, remark="I could not book that. ")
    # Money moves only on a request to book, or on the name that completes one.
    if not (orders and (len(current) == 1 or _NAME.search(said[-1]))):
        return _with(_OFFER_DATES, destination=destination, remark="")
    if traveller is None:
        return f"say({_ASK_NAME!r})\nlisten()"
    wanted = _latest(_DATE, current)
    return _with(_BOOK_AND_PAY, destination=destination, wanted=wanted, traveller=traveller)


def _open_request(messages: Sequence[Said]) -> list[str]:
    """What the user has said since the last booking or cancellation."""
    asked: list[str] = []
    previous = ""
    for role, text in messages:
        if role == "assistant" and ("SP-" in text or (asked and _CANCEL.search(asked[-1]))):
            asked.clear()
        elif role == "user" and not (asked and text.startswith(FEEDBACK)):
            other = "?" in text or any(it.search(text) for it in (_NAME, _BOOK, _CANCEL, _QUESTION))
            asked.append(f"name is {text}" if previous == _ASK_NAME and not other else text)
        previous = text
    return asked or [previous]


def _latest(pattern: re.Pattern[str], texts: list[str]) -> str | None:
    return next((match[1] for text in reversed(texts) if (match := pattern.search(text))), None)


def _with(code: str, **values: str | None) -> str:
    """The user's words enter the code only as literals."""
    return "".join(f"{name} = {value!r}\n" for name, value in values.items()) + code
