"""Steps that the tests of resumable runs share."""

from tests.support.wire import open_stream


def stream_path(client, offset=None):
    query = "" if offset is None else f"?offset={offset}"
    return f"/_relay/streams/{client.header('Relay-Stream-Id')}{query}"


def run_with(client, upstream, first, *lines):
    """Takes a request that was just sent as far as its first bytes."""
    served = open_stream(client, upstream, *lines)
    served.send_chunk(first)
    client.expect(first)
    return served


def log_line(relay, client):
    return relay.line(request_id=client.header("X-Request-Id"))
