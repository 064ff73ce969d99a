"""The `upstream-agent` command. Each subcommand imports only what it needs."""

import argparse
import os
import sys
from urllib.parse import urlsplit


def main() -> None:
    options = _parser().parse_args()
    if options.command == "chat":
        from upstream_agent.clients.terminal import chat

        sys.exit(chat(options.url, options.token))

    from upstream_agent.server import serve

    serve(options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="upstream-agent", description="Sample agents to stand behind the relay."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    serve = commands.add_parser("serve", help="serve the agents")
    add = serve.add_argument
    add(
        "--listen",
        type=_address,
        default="127.0.0.1:8000",
        metavar="HOST:PORT",
        help="default: %(default)s",
    )
    add(
        "--jwks-url",
        type=_url,
        required=True,
        metavar="URL",
        help="the relay's keys, such as http://127.0.0.1:8080/_relay/jwks.json",
    )
    add("--issuer", default="relay", help="of service tokens (default: %(default)s)")
    add("--audience", default="agent", help="of service tokens (default: %(default)s)")
    add(
        "--pace",
        type=_pace,
        default=1.0,
        help="multiplies the waits of the mock and the scripted model: 0 for none (default: 1)",
    )
    add("--model", metavar="NAME", help="use this model; its key is read from OPENAI_API_KEY")
    add(
        "--base-url",
        type=_url,
        metavar="URL",
        help="the model's OpenAI-compatible endpoint (default: OPENAI_BASE_URL, else OpenAI's)",
    )

    chat = commands.add_parser("chat", help="talk to an agent from the terminal")
    chat.add_argument("url", metavar="URL", help="such as http://127.0.0.1:8080/bff/chat/stream")
    chat.add_argument(
        "--token",
        default=os.environ.get("UPSTREAM_AGENT_TOKEN"),
        help="the user's token (default: UPSTREAM_AGENT_TOKEN)",
    )
    return parser


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise argparse.ArgumentTypeError("expected HOST:PORT, such as 127.0.0.1:8000")
    return host.strip("[]"), int(port)


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise argparse.ArgumentTypeError("expected an http:// or https:// URL")
    return text


def _pace(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and float(text) <= 100):
        raise argparse.ArgumentTypeError("expected a number from 0 to 100")
    return float(text)
