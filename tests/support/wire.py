"""Both ends of an HTTP/1.1 exchange on bare sockets, so that a test reads as a script."""

import fcntl
import json
import select
import socket
import struct
import termios

from tests.support.processes import PATIENCE, eventually, free_port
from tests.support.relay import bearer

SSE = "Content-Type: text/event-stream"
CHUNKED = "Transfer-Encoding: chunked"


def message(first_line, *lines, body=b""):
    return "\r\n".join([first_line, *lines, "", ""]).encode("latin-1") + body


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Peer:
    """Sends any bytes, and reads one message after another."""

    def __init__(self, sock):
        self.sock = sock
        sock.settimeout(PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._raw, self._body = bytearray(), bytearray()
        self.was_reset = self._ended = False

    def send(self, data):
        self.sock.sendall(data)

    def send_chunk(self, data):
        self.send(chunk(data))

    def end(self):
        self.send_chunk(b"")

    def close(self):
        self.sock.close()

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.sock.close()

    def wait_delivered(self):
        """Until the other end's kernel has all that was sent, which a reset would drop."""
        eventually(lambda: fcntl.ioctl(self.sock, termios.TIOCOUTQ, bytes(4)) == bytes(4))

    def _fill(self):
        if self._ended:
            return False
        try:
            data = self.sock.recv(2**18)
        except ConnectionResetError:
            data, self.was_reset = b"", True
        self._raw += data
        self._ended = not data
        return bool(data)

    def _take(self, size):
        taken = bytes(self._raw[:size])
        del self._raw[:size]
        return taken

    def _until(self, mark):
        while (end := self._raw.find(mark)) < 0:
            if not self._fill():
                raise EOFError
        return self._take(end + len(mark))[:end]

    def read_head(self, bodiless=False):
        self.first_line, *lines = self._until(b"\r\n\r\n").decode("latin-1").split("\r\n")
        self.fields = [tuple(part.strip() for part in line.split(":", 1)) for line in lines]
        self.complete = False
        self._body = bytearray()
        self._pieces = self._read_pieces(bodiless)
        return self

    def values(self, name):
        return [value for field, value in self.fields if field.lower() == name.lower()]

    def header(self, name):
        values = self.values(name)
        assert len(values) <= 1, f"{name} is repeated"
        return values[0] if values else None

    def _exactly(self, size):
        while size:
            if not self._raw and not self._fill():
                raise EOFError
            yield (piece := self._take(size))
            size -= len(piece)

    def _read_pieces(self, bodiless):
        is_response, length = self.first_line.startswith("HTTP/"), self.header("Content-Length")
        try:
            if bodiless or (is_response and self.status in (204, 304)):
                pass
            elif self.header("Transfer-Encoding"):
                while size := int(self._until(b"\r\n"), 16):
                    yield from self._exactly(size)
                    assert self._until(b"\r\n") == b""
                assert self._until(b"\r\n") == b""
            elif length or not is_response:
                yield from self._exactly(int(length or 0))
            else:
                yield from self._exactly(2**62)
        except EOFError:
            until_close = is_response and not length and not self.header("Transfer-Encoding")
            self.complete = until_close and not self.was_reset
        else:
            self.complete = True

    def read(self, size):
        """Exactly this many more bytes of the body."""
        while len(self._body) < size:
            piece = next(self._pieces, None)
            assert piece is not None, f"the body ended after {bytes(self._body[-200:])}"
            self._body += piece
        taken, self._body = bytes(self._body[:size]), self._body[size:]
        return taken

    def next_chunk(self):
        return next(self._pieces)

    def expect(self, data):
        assert self.read(len(data)) == data

    def rest(self):
        """The rest of the body. After it, `complete` says whether it ended cleanly."""
        rest, self._body = bytes(self._body) + b"".join(self._pieces), bytearray()
        return rest

    def whole(self):
        rest = self.rest()
        assert self.complete, "the body was cut"
        return rest

    def until_cut(self):
        rest = self.rest()
        assert not self.complete, "the body ended cleanly"
        return rest

    def wait_closed(self):
        """Returns whatever else arrived."""
        while self._fill():
            pass
        return self._take(len(self._raw))

    def expect_nothing(self, seconds):
        assert not self._body + self._raw.removeprefix(b"\r\n")
        assert not select.select([self.sock], [], [], seconds)[0]

    @property
    def status(self):
        return int(self.first_line.split()[1])


class Client(Peer):
    def __init__(self, port):
        super().__init__(socket.create_connection(("127.0.0.1", port)))

    def ask(self, target="/bff/x", *lines, method="GET", body=None, login=True, version="1.1"):
        """`login` is True for the usual user, a header to send, or False."""
        login = bearer() if login is True else login or {}
        lines = ["Host: relay.test", *(f"{name}: {value}" for name, value in login.items()), *lines]
        if body is not None:
            lines.append(f"Content-Length: {len(body)}")
        self.send(message(f"{method} {target} HTTP/{version}", *lines, body=body or b""))
        return self

    def problem(self):
        """The status and code of the relay's own refusal."""
        self.read_head()
        assert self.header("Content-Type") == "application/problem+json"
        problem = json.loads(self.whole())
        assert problem["request_id"] == self.header("X-Request-Id")
        assert self.header("Proxy-Status").startswith("relay; error=")
        return self.status, problem["code"]


class Served(Peer):
    """The upstream's end of one connection."""

    def respond(self, *lines, status="200 OK", body=b""):
        self.send(message(f"HTTP/1.1 {status}", *lines, f"Content-Length: {len(body)}", body=body))
        return self

    def start_stream(self, *lines, content_type=SSE):
        self.send(message("HTTP/1.1 200 OK", content_type, CHUNKED, *lines))
        return self


class Upstream:
    def __init__(self, port=None, tls=None, host="127.0.0.1"):
        self.port = port or free_port()
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}/api/"
        self.served = []
        self._tls = tls
        self._listener = socket.create_server((host, self.port), backlog=1024)

    def request(self):
        """The next request's head, on a new connection or one whose last request was read."""
        while True:
            waiting = {each.sock: each for each in self.served if each.sock.fileno() >= 0}
            ready = select.select([self._listener, *waiting], [], [], PATIENCE)[0]
            assert ready, "no request reached the upstream"
            if ready[0] is self._listener:
                sock = self._listener.accept()[0]
                if self._tls:
                    sock = self._tls.wrap_socket(sock, server_side=True)
                self.served.append(Served(sock))
                continue
            try:
                return waiting[ready[0]].read_head()
            except EOFError:
                ready[0].close()

    def was_called(self):
        return bool(select.select([self._listener], [], [], 0)[0])

    def close(self):
        self._listener.close()
        for each in self.served:
            each.close()


def open_stream(client, upstream, *lines):
    """Takes a request that was just sent as far as the headers of an event stream."""
    served = upstream.request()
    served.whole()
    served.start_stream(*lines)
    assert client.read_head().status == 200
    return served
