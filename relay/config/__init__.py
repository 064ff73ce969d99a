"""Settings: their shapes, and how they are loaded."""
