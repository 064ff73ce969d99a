"""The two ways to write events on the wire, each with the request that it answers."""
