"""The commands, grouped as `--help` lists them."""
