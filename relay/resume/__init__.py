"""Runs that outlive their client: recording, replaying and stopping them."""
