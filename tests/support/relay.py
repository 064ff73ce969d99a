"""The real `relay serve`, as a process."""

import json
import os
import subprocess
import sys
import time

import jwt
import tomli_w

from relay.auth.service_token import new_private_key
from tests.support.processes import PATIENCE, eventually, free_port, is_listening

SECRET = "a test secret that is long enough for any of the HMAC algorithms 0123456789"
LOGIN = {"issuer": "https://idp.test", "audience": "relay", "secret": SECRET}
RELAY = [sys.executable, "-m", "relay"]
SERVICE_KEY = new_private_key()


def user_token(user="ann", tenant="acme", **changes):
    """A claim changed to None is left out."""
    claims = {"iss": LOGIN["issuer"], "aud": "relay", "sub": user, "tenant_id": tenant}
    claims |= {"exp": int(time.time()) + 3600, **changes}
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, SECRET, "HS256")


def bearer(user="ann", tenant="acme", **changes):
    return {"Authorization": f"Bearer {user_token(user, tenant, **changes)}"}


class Relay:
    """Each keyword is a section of relay.toml. `auth` defaults to the login of `user_token`.

    Given `upstream`, there is one route, `agent`, from /bff/ to it, with the settings in `route`.
    """

    def __init__(self, folder, upstream=None, route=None, *, port=None, env=None, **sections):
        self.folder, self.port = folder, port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.jwks_url = f"{self.url}/_relay/jwks.json"
        self.settings = {"auth": {"jwt": LOGIN}, "service_token": {"key_file": "relay.key"}}
        if upstream:
            agent = {"prefix": "/bff/", "upstream": upstream, **(route or {})}
            self.settings["routes"] = {"agent": agent}
        self.settings |= sections
        self.settings["server"] = {"listen": f"127.0.0.1:{self.port}", **sections.get("server", {})}
        self._env = os.environ | (env or {})
        self._log = folder / "relay.log"
        (folder / "relay.key").write_bytes(SERVICE_KEY)
        self.save()

    def save(self):
        (self.folder / "relay.toml").write_text(tomli_w.dumps(self.settings))

    def start(self, **popen_options):
        with self._log.open("ab") as log:
            options = {"stdout": log, "stderr": log, **popen_options}
            self.process = subprocess.Popen(
                [*RELAY, "serve"], cwd=self.folder, env=self._env, **options
            )
        eventually(lambda: self.process.poll() is not None or is_listening(self.port), "the relay")
        assert self.process.poll() is None, self.output()
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def exit_status(self):
        return self.process.wait(PATIENCE)

    def output(self):
        return self._log.read_text()

    def lines(self, **wanted):
        """The log lines so far that have these values. Anything but JSON fails the test."""
        lines = [json.loads(line) for line in self.output().split("\n")[:-1]]
        return [line for line in lines if wanted.items() <= line.items()]

    def line(self, **wanted):
        """Waits for a log line with these values."""
        return eventually(lambda: self.lines(**wanted), f"a log line with {wanted}")[-1]

    def check_health(self):
        assert "Traceback" not in self.output()
        for sign in ({"outcome": "internal"}, {"event": "library"}, {"event": "store_failed"}):
            assert not self.lines(**sign)
