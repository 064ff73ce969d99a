"""Ports, waiting, and a real Redis."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

PATIENCE = 20
"""How long a test waits for what must happen. Only a failing test waits that long."""

# Below the kernel's own range, and apart for each test process, so that nothing takes a port
# between choosing it and listening on it.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 11_000 + _WORKER % 8 * 2_500
_PORTS = cycle(_FIRST_PORT + (os.getpid() * 97 + step) % 2_500 for step in range(2_500))


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def eventually(check, what="the condition", seconds=PATIENCE):
    """Returns the first true result of `check()`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def children(pid):
    return {int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()}


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH; `make test` installs it"
    return path


def chromium_options():
    """For Playwright's `launch`: the browser on PATH, kept off the network."""
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    return {"executable_path": program("chromium"), "args": [f"--disable-{each}" for each in quiet]}


class RedisServer:
    """Keeps nothing on disk, so a restart forgets everything."""

    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--dir", str(folder), "--save", "", *options]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(lambda: is_listening(self.port), "Redis to listen")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
