// Reads server-sent events from a fetch() body. It needs nothing else: copy it.

const LF = 10;
const CR = 13;
const HEARTBEAT = ": relay keep-alive\n";

/**
 * Yields each whole event; one that the stream ends inside is dropped. `offset` counts the bytes
 * up to the event's end, without the relay's heartbeats: it is where to resume after that event.
 *
 * @param {ReadableStream<Uint8Array>} body
 * @returns {AsyncGenerator<{data: string, event: string, id: string, offset: number}>}
 */
export async function* readEvents(body) {
  let [data, event, id, offset] = [[], "", "", 0];
  for await (const [text, size] of readLines(body)) {
    // A heartbeat's blank line is counted next, which brings the offset back to where it was.
    offset += text === HEARTBEAT ? size - HEARTBEAT.length - 1 : size;
    const [, field, value] = /^([^:]*):? ?(.*)$/s.exec(text.slice(0, -1));
    if (text.length === 1) {
      if (data.length) yield { data: data.join("\n"), event: event || "message", id, offset };
      [data, event] = [[], ""];
    } else if (field === "data") data.push(value);
    else if (field === "event") event = value;
    else if (field === "id" && !value.includes("\0")) id = value;
  }
}

/** Each line with its CR or LF, and its size in bytes. The LF of a CRLF counts in the next line. */
async function* readLines(body) {
  const reader = body.getReader();
  const decoder = new TextDecoder();
  let [line, size, previous] = ["", 0, 0];
  try {
    for (let read; !(read = await reader.read()).done;) {
      const bytes = read.value;
      let start = 0;
      for (let at = 0; at < bytes.length; previous = bytes[at++]) {
        size++;
        if (bytes[at] !== LF && bytes[at] !== CR) continue;
        if (bytes[at] === CR || previous !== CR) {
          yield [line + decoder.decode(bytes.subarray(start, at + 1), { stream: true }), size];
          [line, size] = ["", 0];
        }
        start = at + 1;
      }
      line += decoder.decode(bytes.subarray(start), { stream: true });
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
