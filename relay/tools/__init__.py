"""Commands other than the server itself."""
