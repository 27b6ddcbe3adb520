"""One batch fit on a file, and handing its model to the stream."""
