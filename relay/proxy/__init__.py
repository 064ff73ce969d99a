"""Moving bytes between a client and an upstream."""
