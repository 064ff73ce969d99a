"""Move an nginx configuration onto loopback and into a scratch folder, and change nothing else."""

import glob
import re
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_TOKEN = re.compile(
    r"""\n | \#.* | [;{}] | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | (?:\$\{|\\.|[^\s;{])+""",
    re.VERBOSE,
)
_PROXY_HOST = re.compile(r"""^(["']?https?://)([^/$"']+)""")
_TEMP_PATHS = [f"{kind}_temp_path" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
# Whoever starts nginx decides these, or they name places that only its usual user may write.
_DROPPED = {"daemon", "pid", "user", "lock_file", *_TEMP_PATHS}
_MAX_INCLUDE_DEPTH = 16

# Words, the `;`, `{` or `}` that ends them, and the line breaks before that end.
_Statement = tuple[list[str], str, int]


class NginxError(RuntimeError):
    """nginx is missing, or would not start on the configuration."""


class LocalConfig:
    """`text` is the moved configuration, with its line numbers kept for nginx's error messages.

    `urls` maps each port that the original listens on to where it now answers, in file order.
    """

    def __init__(
        self,
        config: Path | str,
        upstreams: Sequence[str],
        folder: Path,
        port: int,
        replace: Mapping[str, str],
    ) -> None:
        self.urls: dict[str, str] = {}
        self._upstreams = upstreams
        self._folder = folder
        self._first_port = port
        self._replace = replace
        self._base = config.parent if isinstance(config, Path) else Path.cwd()
        self._ports_of_server: set[str] = set()

        statements = list(self._parse(_read(config) if isinstance(config, Path) else config))
        blocks = [words for words, end, _ in statements if end == "{"]
        self._groups = {words[-1] for words in blocks if words[:1] == ["upstream"]}
        if ["http"] not in blocks:  # a file from conf.d
            opening: list[_Statement] = [(["events"], "{", 0), ([], "}", 0), (["http"], "{", 0)]
            statements = [*opening, *statements, ([], "}", 0)]
        self.text = "".join(self._render(statements))
        if not self.urls:
            raise NginxError("the nginx configuration has no `listen` directive")

    def _parse(self, text: str, depth: int = 0) -> Iterator[_Statement]:
        for old, new in self._replace.items():
            text = text.replace(old, new)
        words: list[str] = []
        breaks = 0
        for token in _TOKEN.findall(text):
            if token == "\n":
                breaks += depth == 0  # an included file stays on the line that includes it
            elif token == ";" and len(words) == 2 and words[0] == "include":
                yield from self._include(words[1].strip("\"'"), depth + 1)
                words = []
            elif token in (";", "{", "}"):
                yield words, token, breaks
                words, breaks = [], 0
            elif not token.startswith("#"):
                words.append(token)
        if words:
            yield words, "", breaks  # for nginx to complain about

    def _include(self, pattern: str, depth: int) -> Iterator[_Statement]:
        if depth > _MAX_INCLUDE_DEPTH:
            raise NginxError(f"{pattern} includes itself")
        names = sorted(glob.glob(pattern, root_dir=self._base)) if "*" in pattern else [pattern]
        for name in names:
            path = self._base / name
            if not path.exists() and (stock := _stock_folder() / name).exists():
                path = stock
            yield from self._parse(_read(path), depth)

    def _render(self, statements: list[_Statement]) -> Iterator[str]:
        blocks: list[list[str]] = []
        for words, end, breaks in statements:
            yield "\n" * breaks
            if end == ";" and words:
                yield from (" ".join(moved) + "; " for moved in self._move(words, blocks))
                continue
            yield f"{' '.join(words)} {end} "
            if end == "{":
                blocks.append(words)
                if words == ["server"]:
                    self._ports_of_server.clear()
                elif words == ["http"]:
                    yield from (f'{name} "{self._folder / name}"; ' for name in _TEMP_PATHS)
                    if not any(other[:1] == ["access_log"] for other, _, _ in statements):
                        yield "access_log off; "
            elif blocks:
                blocks.pop()

    def _move(self, words: list[str], blocks: list[list[str]]) -> list[list[str]]:
        """The directives that stand in for this one."""
        match words:
            case [name, *_] if name in _DROPPED:
                return []
            case ["access_log" | "error_log" as name, path, *options] if path != "off":
                return [[name, f'"{self._folder / name}"', *options]]
            case ["proxy_cache_path" as name, path, *options]:
                return [[name, f'"{self._folder / path.replace("/", "_")}"', *options]]
            case ["listen", address, *options]:
                return self._listen(address.rpartition(":")[2], options)
            case ["server", _, *options] if blocks and blocks[-1][:1] == ["upstream"]:
                return [["server", address, *options] for address in self._upstreams]
            case ["proxy_pass", url]:
                return [["proxy_pass", _PROXY_HOST.sub(self._move_host, url)]]
        return [words]

    def _move_host(self, url: re.Match[str]) -> str:
        return url[0] if url[2] in self._groups else url[1] + self._upstreams[0]

    def _listen(self, port: str, options: list[str]) -> list[list[str]]:
        if port in self._ports_of_server or "quic" in options:  # the IPv6 or UDP twin of a port
            return []
        self._ports_of_server.add(port)
        if port not in self.urls:
            local = (0 if self.urls else self._first_port) or _free_port()
            self.urls[port] = f"{'https' if 'ssl' in options else 'http'}://127.0.0.1:{local}"
        kept = [option for option in options if not option.startswith("ipv6only")]
        return [["listen", self.urls[port].partition("//")[2], *kept]]


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise NginxError(f"cannot read {path}: {error.strerror}") from None


def _stock_folder() -> Path:
    """Where nginx keeps the files that it comes with, such as mime.types and proxy_params."""
    built = subprocess.run(["nginx", "-V"], capture_output=True, text=True, check=False).stderr
    paths = dict(re.findall(r"--(prefix|conf-path)=(\S+)", built))
    prefix = paths.get("prefix", "/usr/local/nginx")
    return Path(prefix, paths.get("conf-path", "conf/nginx.conf")).parent


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
