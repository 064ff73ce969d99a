"""The Redis back end. Needs the `redis` extra."""
