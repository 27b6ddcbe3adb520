"""Why a record does not fit its schema, with the setting that would read it."""

from collections.abc import Iterator
from itertools import islice

from streamtrain.errors import RecordRejected, nearest
from streamtrain.records.envelopes import envelope_of
from streamtrain.records.feeds import Feed
from streamtrain.records.field_lists import telling_fields
from streamtrain.records.fields import Fields, folded
from streamtrain.records.json_text import shown
from streamtrain.records.schema import Schema
from streamtrain.records.streams import Stream
from streamtrain.records.values import MAX_TEXT_LENGTH

_KEYS_COMPARED, _PATHS_COMPARED = 20, 200
_NO_FEATURE = "none of the features is present"


def missing_required(name: str) -> RecordRejected:
    return RecordRejected(f"{name}: missing, and schema.required lists it")


def _not_of_the_stream(record: Fields, stream: Stream, wanted: tuple[str, ...]) -> RecordRejected:
    problem = f"it has none of {', '.join(wanted[:3])}, by which {stream.name} is read"
    if (envelope := envelope_of(record)) != "none":
        return RecordRejected(f"{problem}; it is in an envelope: set its envelope to {envelope}")
    return RecordRejected(problem)


def no_features(record: Fields, schema: Schema) -> RecordRejected:
    if schema.stream:
        return _not_of_the_stream(record, schema.stream, schema.features)
    if (envelope := envelope_of(record)) != "none":
        return RecordRejected(
            f"{_NO_FEATURE}; the record is in an envelope: "
            f"set kafka.envelope to {envelope}, or for a file pass --envelope {envelope}"
        )
    wanted = {folded(name) for name in schema.features}
    for path in islice(_paths(record), _PATHS_COMPARED):
        if folded(path.rpartition(".")[2]) in wanted:
            advice = f"for nested fields write paths in schema.features, such as {shown(path)}"
            return RecordRejected(f"{_NO_FEATURE}; {advice}", _NO_FEATURE)
    hints = (
        f"{shown(key)} for {meant}"
        for key in islice(record, _KEYS_COMPARED)
        if (meant := nearest(key[:MAX_TEXT_LENGTH], schema.features))
    )
    if found := ", ".join(islice(hints, 3)):
        return RecordRejected(f"{_NO_FEATURE}; the nearest keys are {found}", _NO_FEATURE)
    return RecordRejected(
        f"{_NO_FEATURE}, such as {', '.join(telling_fields(schema)[:3])}", _NO_FEATURE
    )


def no_label_id_reason(record: Fields, feed: Feed, is_deleted: bool) -> str:
    if is_deleted:
        advice = (
            "have the database log a deleted row whole, as PostgreSQL's REPLICA IDENTITY FULL "
            "and MongoDB's pre-images do"
        )
    elif (envelope := envelope_of(record)) != "none":
        advice = (
            f"it is in an envelope: set {feed.setting('envelope')} to {envelope}, "
            f"or for a file pass --label-envelope {envelope}"
        )
    else:
        advice = f"if it is called otherwise there, set {feed.setting('id')}"
    return f"{feed.id}: missing, and every label record needs it; {advice}"


def _paths(record: Fields, above: str = "") -> Iterator[str]:
    for key, value in record.items():
        path = above + key[:MAX_TEXT_LENGTH]
        yield from _paths(value, f"{path}.") if isinstance(value, dict) else [path]
