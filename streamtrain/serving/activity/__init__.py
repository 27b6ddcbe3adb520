"""Activity in a server: the checkpoint, the events since, and how far behind it is."""
