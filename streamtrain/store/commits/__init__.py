"""The commit log: its entries, and the state that they add up to."""
