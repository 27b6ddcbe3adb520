"""Names for a model, its feeds and its streams, from those of their files."""

import re
from collections.abc import Sequence

from streamtrain.scaffold.sample import Sample

NamedSamples = Sequence[tuple[str | None, Sample]]
"""Each with the name that the user gave its feed or its stream."""


def names_for(samples: NamedSamples) -> list[str]:
    names = [given or plain_name(sample) for given, sample in samples]
    return [name if names.count(name) == 1 else f"{name}-{at}" for at, name in enumerate(names, 1)]


def plain_name(sample: Sample) -> str:
    """Its file's, as a model, a feed and a topic may all be called."""
    return (
        re.sub(r"[^A-Za-z0-9_-]+", "-", sample.file.name.split(".")[0]).strip("-")[:60] or "model"
    )
