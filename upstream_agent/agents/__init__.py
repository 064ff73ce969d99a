"""The agents. Each turns a `Turn` into events."""
