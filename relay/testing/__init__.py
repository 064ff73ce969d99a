"""Test that a stream streams: assertions, a lockstep upstream, and a real nginx.

Every pytest run imports this package through the plugin, so it must stay quick to import.
"""

from relay.testing.assertions import assert_streams, assert_streams_async

__all__ = ["assert_streams", "assert_streams_async"]
