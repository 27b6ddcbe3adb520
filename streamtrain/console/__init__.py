"""The analysts' pages. They are made on the server, with no script and nothing to fetch."""
