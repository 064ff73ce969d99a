"""A streaming backend-for-frontend for agent services."""

__version__ = "0.1.0"
