"""Reading frames as a client would."""

import json


class Frames(list):
    def of(self, kind):
        return [frame for frame in self if frame["type"] == kind]

    def one(self, kind):
        (frame,) = self.of(kind)
        return frame

    @property
    def outline(self):
        """The types in order, with a run of `answer` frames as one."""
        kinds = [frame["type"] for frame in self]
        return " ".join(
            kind
            for kind, before in zip(kinds, [None, *kinds], strict=False)
            if not kind == before == "answer"
        )

    @property
    def text(self):
        """What a client shows that appends deltas and obeys `restart`."""
        withdrawn = {frame["message_id"] for frame in self.of("restart")}
        return "".join(f["delta"] for f in self.of("answer") if f["message_id"] not in withdrawn)


def parse(body):
    *frames, rest = body.split(b"\n\n")
    assert rest == b""
    assert all(frame.startswith(b"data: ") and b"\n" not in frame for frame in frames)
    return Frames(json.loads(frame[6:]) for frame in frames if frame != b"data: [DONE]")


async def next_frame(response):
    return parse(await response.content.readuntil(b"\n\n"))[0]


async def collect(events, seen=None):
    """`seen` is set at the first event, for a model that waits until then."""
    frames = Frames()
    async for event in events:
        frames.append({"type": event.type, **event.fields()})
        if seen:
            seen.set()
    return frames


async def read_all(response, seen):
    """`seen` is set at the first text, for a model that waits until then."""
    frames = Frames()
    while data := await response.content.readuntil(b"\n\n"):
        frames += parse(data)
        if frames[-1]["type"] in ("answer", "code_started"):
            seen.set()
    return frames


def sdk_body(*texts, chat="chat-1", **more):
    """What `useChat` posts: the user's and the assistant's messages by turns."""
    messages = [
        {
            "id": f"m{n}",
            "role": ("user", "assistant")[n % 2],
            "parts": [{"type": "text", "text": t}],
        }
        for n, t in enumerate(texts)
    ]
    return {"id": chat, "messages": messages, "trigger": "submit-message", **more}
