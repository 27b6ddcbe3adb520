"""The weighted samples of history that fits draw from."""
