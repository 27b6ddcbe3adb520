"""The versions' boosters and manifests, as a part of the state."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from streamtrain.records.encoding import Encoding
from streamtrain.records.hashing import KeyHasher
from streamtrain.registry.models import plain_rows, read_model, write_model
from streamtrain.store import paths
from streamtrain.store.commits.actions import ErasedKey
from streamtrain.store.commits.entries import Version
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Match
from streamtrain.store.formats import StoredFile
from streamtrain.store.ingest_log import IngestState
from streamtrain.store.models import read_manifest
from streamtrain.store.parts import Draft, Erasure, Found, Losses, Part


class StoredVersions(Part):
    log, folder = paths.COMMIT_LOG, paths.VERSIONS

    def files(self, commits: CommitState, ingest: IngestState) -> Iterable[StoredFile]:
        return (file for version in commits.versions.kept.values() for file in version.model.files)

    def find(self, draft: Draft) -> Iterator[Found]:
        """An erased key may be among a version's categories."""
        keys = draft.commits.erasures.pending_keys
        for version in draft.commits.versions.kept.values() if keys else ():
            file = version.model.manifest
            if manifest := draft.read(file, partial(read_manifest, draft.store, version.model)):
                named = _named(manifest.encoding, keys, draft.commits.secret)
                hashes = {each for own in named.values() for each in own.values()}
                yield Found(file, Match(np.ones(len(hashes), bool), hashes), is_learned=True)

    def erase(self, draft: Draft, erasure: Erasure) -> None:
        """It follows every part that has rows in the list, and hides the categories they lost."""
        versions = draft.commits.versions
        kept = {n: _cleared(draft, erasure, version) for n, version in versions.kept.items()}
        draft.commits = replace(draft.commits, versions=replace(versions, kept=kept))

    def repair(self, draft: Draft, losses: Losses) -> None:
        versions = draft.commits.versions
        lost = [
            n for n, version in versions.kept.items() if not draft.is_whole(*version.model.files)
        ]
        draft.notes += (f"version {number} is dropped" for number in lost)
        draft.commits = replace(draft.commits, versions=versions.without(lost))


def _cleared(draft: Draft, erasure: Erasure, version: Version) -> Version:
    """Reference rows cannot be traced to their records, so all give way to made-up ones."""
    file = version.model.manifest
    # If only the booster is damaged, the manifest cannot be written again either.
    if (model := draft.read(file, partial(read_model, draft.store, version))) is None:
        return version
    named = _named(model.encoding, draft.commits.erasures.keys, draft.commits.secret)
    categories = {
        name: field.without({*erasure.categories.get(name, ()), *named.get(name, ())})
        for name, field in model.encoding.categories.items()
    }
    rows = np.array(read_manifest(draft.store, version.model).reference_rows, np.float32)
    if categories == model.encoding.categories and np.array_equal(rows, plain_rows(model), True):
        return version
    model = dataclasses.replace(model, encoding=replace(model.encoding, categories=categories))
    return replace(
        version, model=write_model(draft.store, version.number, model, plain_rows(model))
    )


def _named(
    encoding: Encoding, keys: Sequence[ErasedKey], secret: bytes
) -> dict[str, dict[str, int]]:
    """By feature, the categories that are erased keys, each with its hash."""
    found, hasher = {}, KeyHasher(secret)
    for name, field in encoding.categories.items():
        if erased := {key.hash for key in keys if key.fields == (name,)}:
            hashes = ((c, each) for c in field.codes for each in hasher.of_each_spelling([c]))
            found[name] = {category: each for category, each in hashes if each in erased}
    return found
