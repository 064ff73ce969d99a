"""State that outlives a request, in memory or in Redis."""
