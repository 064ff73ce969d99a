"""Run a real nginx on a configuration, with only its addresses and paths substituted."""

import grp
import os
import pwd
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from relay.testing.nginx_config import LocalConfig, NginxError

__all__ = ["Nginx", "NginxError", "run_nginx", "shipped_config"]

_START_SECONDS = 30


@dataclass(frozen=True)
class Nginx:
    """A running nginx. Its files last as long as it does."""

    urls: Mapping[str, str]  # by the port as the configuration has it: urls["443"]
    process: subprocess.Popen[bytes]
    access_log: Path
    error_log: Path

    @property
    def url(self) -> str:
        """Where the first `listen` answers, with no slash at the end."""
        return next(iter(self.urls.values()))


def shipped_config() -> Path:
    """The project's deploy/nginx.conf."""
    return Path(__file__).with_name("nginx.conf")


@contextmanager
def run_nginx(
    config: Path | str,
    upstream: str | Sequence[str],
    *,
    port: int = 0,
    replace: Mapping[str, str] | None = None,
) -> Iterator[Nginx]:
    """Run nginx on loopback until the block ends. It accepts connections once the block starts.

    `config` is a file, or configuration text: a whole nginx.conf, or `server` blocks as in conf.d.
    `upstream`, as `host:port` or a URL, takes the place of every `server` in an `upstream` block
    and of every host written out in a `proxy_pass`; a block takes several, a `proxy_pass` the
    first. The first `listen` gets `port`, or a free one. `replace` swaps literal text beforehand,
    for such things as certificate paths and addresses kept in variables.
    """
    program = shutil.which("nginx")
    if program is None:
        raise NginxError(
            "nginx is not on PATH: install it (apt install nginx, brew install nginx), "
            "or add its folder, often /usr/sbin, to PATH"
        )
    if isinstance(config, str) and "{" not in config:
        config = Path(config)
    upstreams = [upstream] if isinstance(upstream, str) else upstream
    addresses = [address.split("://")[-1].partition("/")[0] for address in upstreams]

    with tempfile.TemporaryDirectory(prefix="relay-nginx-") as name:
        folder = Path(name)
        local = LocalConfig(config, addresses, folder, port, replace or {})
        moved, pid, errors = folder / "nginx.conf", folder / "nginx.pid", folder / "error_log"
        moved.write_text(local.text, encoding="utf-8")
        settings = f'daemon off; pid "{pid}";'
        if os.geteuid() == 0:  # the workers drop to a user who must still reach the folder
            folder.chmod(0o711)
            settings += f" user nobody {grp.getgrgid(pwd.getpwnam('nobody').pw_gid).gr_name};"
        process = subprocess.Popen(
            [program, "-p", folder, "-c", moved, "-e", errors, "-g", settings],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not pid.exists():  # written once the ports are open
                if process.poll() is not None or time.monotonic() > deadline:
                    source = str(config) if isinstance(config, Path) else "the configuration"
                    reason = _first_emergency(errors).replace(str(moved), source)
                    raise NginxError(f"nginx did not start: {reason}")
                time.sleep(0.005)
            yield Nginx(local.urls, process, folder / "access_log", errors)
        finally:
            process.terminate()
            process.wait()


def _first_emergency(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    return next(
        (line.split(": ", 1)[-1] for line in lines if "[emerg]" in line), "it gave no reason"
    )
