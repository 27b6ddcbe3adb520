"""Answers a request's records with one version."""

from streamtrain.boosting.model import Model
from streamtrain.errors import RecordRejected
from streamtrain.records.parser import FeatureValues, RecordParser
from streamtrain.registry.entries import Version


class Scorer:
    """Reads records by the version's own schema, never by the server's config."""

    def __init__(self, version: Version, model: Model) -> None:
        self.version = version
        self._model = model
        self._parser = RecordParser(model.encoding.schema)

    def answer(self, request: object) -> object:
        """One answer for a record, and a list of them for a list."""
        if not isinstance(request, list):
            return self._answers([self._parser.features(request)])[0]
        rows = []
        for position, record in enumerate(request):
            try:
                rows.append(self._parser.features(record))
            except RecordRejected as rejection:
                raise RecordRejected(f"record {position}: {rejection}") from None
        return self._answers(rows) if rows else []

    def _answers(self, rows: list[FeatureValues]) -> list[dict[str, object]]:
        scores = self._model.score(self._model.encoding.encode_values(rows))
        return [{"score": score, "version": self.version.number} for score in scores.tolist()]
