"""The compose file. No engine is needed: each service's own commands run as plain processes."""

import json
import os
import re
import subprocess
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

from tests.support.processes import PATIENCE, eventually, free_port, is_listening, program

ROOT = Path(__file__).parents[2]


@cache
def services(*options):
    command = [program("docker-compose"), *options, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, text=True))["services"]


class Stack:
    """Each service's ports move to free ones on loopback, and the volume to a folder."""

    def __init__(self, services, folder, cleanup):
        self.services, self.folder, self.cleanup = services, folder, cleanup
        self.ports = defaultdict(free_port)
        self.started = {}
        self.published = {
            port["published"]: (name, str(port["target"]))
            for name, service in services.items()
            for port in service.get("ports", [])
        }
        (folder / "volume").mkdir()

    def up(self, name):
        """Starts a service after those that it depends on, as Compose does."""
        for other, need in self.services[name].get("depends_on", {}).items():
            process = self.up(other)
            if need["condition"] == "service_completed_successfully":
                assert process.wait(PATIENCE) == 0, self.output(other)
            elif need["condition"] == "service_healthy":
                eventually(lambda other=other: self.is_healthy(other), f"{other} to be healthy")
        if name not in self.started:
            self.started[name] = self.start(name, self.services[name]["command"])
        return self.started[name]

    def is_healthy(self, name):
        assert self.started[name].poll() is None, self.output(name)
        if not any(is_listening(port) for (owner, _), port in self.ports.items() if owner == name):
            return False  # cheaper than asking the health check
        check = self.services[name]["healthcheck"]["test"][1:]
        return self.start(name, check, log="health").wait() == 0

    def start(self, name, command, log="output"):
        service, scratch = self.services[name], self.folder / name
        scratch.mkdir(exist_ok=True)
        settings = {k: self.move(name, v) for k, v in service.get("environment", {}).items()}
        command = [self.move(name, word).replace("$$", "$") for word in command]
        for mount in service.get("volumes", []):
            if mount["type"] == "bind":
                copy = scratch / "mounted"
                user = "user root;" if os.geteuid() == 0 else ""  # the container has no root
                copy.write_text(user + self.move(name, Path(mount["source"]).read_text()))
                command = [word.replace(mount["target"], str(copy)) for word in command]
        if command[0] == "redis-server":
            command += ["--bind", "127.0.0.1"]
        with (scratch / log).open("a") as output:
            process = subprocess.Popen(
                command,
                cwd=self.folder / "volume",
                env=os.environ | settings,
                stdout=output,
                stderr=output,
            )
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.terminate)
        return process

    def move(self, name, text):
        def address(found):
            host, port = found[1], found[2]
            if host in self.services:
                return f"127.0.0.1:{self.ports[host, port]}"
            if host not in (None, "127.0.0.1", "0.0.0.0"):
                return found[0]  # no such service, so it will not resolve
            if host and port in self.published:
                return f"127.0.0.1:{self.ports[self.published[port]]}"
            prefix = "127.0.0.1:" if host or "listen" in text else ""
            return f"{prefix}{self.ports[name, port]}"

        text = re.sub(r"(?:([\w.-]+):)?\b(80\d\d|6379)\b", address, text)
        return text.replace("/tmp/", f"{self.folder / name}/")

    def output(self, name):
        return (self.folder / name / "output").read_text()


def test_only_nginx_is_published_and_only_on_loopback():
    hosts = {
        name: [port["host_ip"] for port in service["ports"]]
        for name, service in services("--profile", "cluster").items()
        if "ports" in service
    }
    assert hosts == {"nginx": ["127.0.0.1"], "cluster-nginx": ["127.0.0.1"]}


@pytest.mark.parametrize(
    ("options", "printer", "relays"),
    [((), "curl", ["relay"]), (("--profile", "cluster"), "cluster-curl", ["relay-a", "relay-b"])],
)
def test_the_printed_curl_line_gets_an_answer(options, printer, relays, tmp_path, cleanup):
    stack = Stack(services(*options), tmp_path, cleanup)
    assert stack.up(printer).wait(PATIENCE) == 0, stack.output(printer)
    line = stack.output(printer).strip()
    assert line.startswith("curl -N http://127.0.0.1:")

    def call():
        return subprocess.Popen(f"{line} -si", shell=True, stdout=subprocess.PIPE, text=True)

    for each in [call() for _ in relays]:
        answer, _ = each.communicate(timeout=PATIENCE)
        assert "refunded" in answer
        assert json.loads(answer.rpartition("data: ")[2])["type"] == "done"
        assert ("relay-stream-id:" in answer.lower()) == (len(relays) > 1)
    for name in relays:
        eventually(lambda name=name: "/bff/chat/stream" in stack.output(name), f"{name} to serve")

    key = (tmp_path / "volume/relay.key").read_bytes()
    assert stack.start("keys", stack.services["keys"]["command"]).wait() == 0
    assert (tmp_path / "volume/relay.key").read_bytes() == key
