"""HTTP/1.1's chunked framing, as far as the relay does it itself. No I/O."""

CHUNK = b"%x\r\n%b\r\n"
"""Takes the size and the bytes."""
LAST_CHUNK = b"0\r\n\r\n"

_REMEMBERED_SIZES = 4096
_NO_LINE = ()  # no read starts with any of these


class _SizeLines(dict[int, bytes | tuple[()]]):
    def __missing__(self, read_size: int) -> bytes | tuple[()]:
        size = read_size - len(CHUNK % (read_size, b""))
        line = b"%x\r\n" % size
        if len(self) >= _REMEMBERED_SIZES:
            self.clear()
        self[read_size] = line if size > 0 and len(line) + size + 2 == read_size else _NO_LINE
        return self[read_size]


SIZE_LINES = _SizeLines()
"""By the size of a read: the line that proves it to be one chunk. A few sizes have none."""


def ends_a_chunk(read: bytes, last_piece: bytes) -> bool:
    """Whether a valid read, whose last piece of body is given, surely stops between two chunks.

    It does if it stops outside the body, on a CRLF that follows an LF: a size line or a trailer
    would have text before its CRLF. Chunks that do not end a line just fail this test.
    """
    return read.endswith(b"\n\r\n") and not read.endswith(last_piece)
