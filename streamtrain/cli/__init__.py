"""The commands: argument parsing and printing, and no logic."""
