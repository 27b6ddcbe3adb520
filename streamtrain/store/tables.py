"""Arrow tables in the store, as Parquet."""

import pyarrow as pa
import pyarrow.parquet as pq

from connectors.storage import Store
from streamtrain.store.formats import FORMAT, StoredFile, check_format, write_file

_FORMAT_KEY = b"streamtrain.format"


def write_table(store: Store, stem: str, table: pa.Table) -> StoredFile:
    sink = pa.BufferOutputStream()
    stamped = table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT)})
    # Dictionaries and statistics cost most of the writing time, and save nothing on these files.
    pq.write_table(stamped, sink, use_dictionary=False, write_statistics=False)
    return write_file(store, stem, ".parquet", sink.getvalue().to_pybytes())


def read_table(store: Store, file: StoredFile) -> pa.Table:
    table = pq.ParquetFile(pa.BufferReader(file.read(store))).read(use_threads=False)
    check_format(int(table.schema.metadata[_FORMAT_KEY]), file.path)
    return table.replace_schema_metadata()
