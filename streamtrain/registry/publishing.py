"""The one way from a model to a version, whether a step, `fit` or `import` brings it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamtrain.boosting.model import Model
from streamtrain.records.keys import hash_text
from streamtrain.records.profile import Profile
from streamtrain.registry.models import ArtifactCache, plain_rows
from streamtrain.store.commits.entries import Fit, RejectionReason, Samples, Version
from streamtrain.store.commits.measurements import Comparison
from streamtrain.store.commits.versions import VersionSet

REFERENCE_ROWS = 8


def publish(
    cache: ArtifactCache,
    versions: VersionSet,
    model: Model,
    fit: Fit,
    samples: Samples | None,
    traffic: pa.Table,
    *,
    is_withheld: bool = False,
    comparison: Comparison | None = None,
    objection: RejectionReason | None = None,
    trained_at: int | None = None,
) -> Version:
    """Profiles the model on `traffic` and stores it as the next version, for a log entry to list.

    One whose scores are not finite is never promoted.
    """
    encoding, schema, number = model.encoding, model.encoding.schema, versions.count + 1
    rows = encoding.encode_table(traffic) if traffic else plain_rows(model)
    scores = model.score(rows)
    if not np.isfinite(scores).all():
        objection = "not_finite"
    elif traffic:
        model = replace(model, profile=Profile.of(encoding, rows, scores))
    features = repr((schema.stored_names, sorted(schema.categorical), *schema.entities))
    return Version(
        number=number,
        parent=versions.parent_number if fit.kept_rounds else None,
        promoted=not (objection or is_withheld),
        fit=fit,
        model=cache.put_model(number, model, rows[:REFERENCE_ROWS]),
        samples=samples,
        comparison=comparison,
        objection=objection,
        feature_set=hash_text(features) >> 1,
        next_codes={name: codes.next_code for name, codes in encoding.categories.items()},
        entities=tuple(entity.name for entity in schema.entities_used),
        trained_at=trained_at,
        families=schema.families_used,
    )
