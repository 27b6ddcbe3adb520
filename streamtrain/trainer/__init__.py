"""The long-running process that ingests, and trains on each matured window."""
