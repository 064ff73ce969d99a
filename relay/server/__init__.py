"""Processes: start, reload, drain and workers."""
