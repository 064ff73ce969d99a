"""A streaming backend-for-frontend for agent services."""
