"""A backtest's results, for the terminal and as an HTML page."""
