"""Which label a record has at a given moment."""
