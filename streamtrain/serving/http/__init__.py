"""The HTTP/1.1 server, which knows nothing of models."""
