"""The window step: what is learned from each matured window, whoever drives it."""
