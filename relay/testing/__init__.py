"""Test that a stream streams: assertions, a lockstep upstream, and a real nginx.

Every pytest run imports this package through the plugin, so it imports nothing itself.
"""
