"""The commands. A docstring is the command's help, and `main.py` groups them."""
