"""The demo's child processes."""

import asyncio
import os
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread

from relay.errors import SetupError

LOOPBACK = "127.0.0.1"
_STDOUT = 1
_STOP_SECONDS = 3
# Starting up and loading the page would scroll the demo's instructions off the screen.
_is_noise = re.compile(rb'"route":"(page|sign_in)"|jwks\.json"|listening|max_streams_low').search


class Child:
    """`python -m module`. It shares the demo's process group, so one signal can reach them all."""

    def __init__(self, name: str, arguments: list[str], folder: Path, port: int) -> None:
        self.name, self._port = name, port
        env = {key: text for key, text in os.environ.items() if key[:6].upper() != "RELAY_"}
        env["no_proxy"] = f"{LOOPBACK},{env.get('no_proxy') or env.get('NO_PROXY', 'localhost')}"
        self.process = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert self.process.stdout
        self._output = self.process.stdout

    async def wait_until_listening(self) -> None:
        while self.process.poll() is None:
            with suppress(OSError), socket.create_connection((LOOPBACK, self._port), timeout=1):
                return
            await asyncio.sleep(0.02)
        said = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise SetupError(f"the {self.name} did not start: {said or 'it gave no reason'}")

    def show_output(self) -> None:
        """On a thread, so that a pipe which nobody reads cannot hold up the demo."""
        Thread(target=self._copy_output, daemon=True).start()

    def _copy_output(self) -> None:
        for line in self._output:
            if not _is_noise(line):
                with suppress(OSError):
                    os.write(_STDOUT, line)

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
