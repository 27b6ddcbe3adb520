"""Records from data files: Parquet, JSON Lines, delimited text and LIBSVM."""
