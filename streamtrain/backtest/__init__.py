"""Replays a file through the window step, and reports on it."""
