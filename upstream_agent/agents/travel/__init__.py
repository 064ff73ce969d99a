"""A code-first agent: the model writes Python that chains tools, and a sandbox runs it."""
