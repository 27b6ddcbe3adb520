"""Records from data files: delimited text, workbooks, JSON, Parquet, ORC, Avro and LIBSVM."""
