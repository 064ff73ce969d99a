"""The chat page and the terminal client."""
