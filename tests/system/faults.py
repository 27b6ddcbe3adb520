"""What can go wrong: restarts, damaged files and lost log entries."""

from hypothesis import event
from hypothesis import strategies as st
from hypothesis.stateful import rule

from streamtrain.maintenance.parts import PARTS
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine
from tests.kills import killed_after
from tests.system.plain_model import HORIZON
from tests.system.setting import cards, hour_of, kills, one_of, picks


class Faults:
    @rule()
    def the_trainer_restarts(self):
        self.rig.logs.commits.save_snapshot(every=7)
        self.rig.logs.ingest.save_snapshot(every=7)
        self.rig.restart()

    @rule(
        part=st.sampled_from(PARTS),
        pick=picks,
        is_all=st.booleans(),
        whom=st.none() | cards | picks,
        kill=kills,
    )
    def files_are_damaged_and_repaired(self, part, pick, is_all, whom, kill):
        self.work()
        files = sorted(
            {file.path for file in part().files(self.rig.state, self.rig.logs.ingest.state)}
        )
        if not files:
            return
        event(f"damage to {part.__name__}")
        spoilt = files if is_all else [one_of(files, pick)]
        for path in spoilt:
            self.spoil(path, pick)
        assert sorted(fault.path for fault in examine(self.rig.store).faults()) == spoilt
        self.lose(set(spoilt))
        if whom is not None:
            self.ask_to_erase(whom)
            self.rig.logs.refresh()
            self.rig.keeper.erase()
        self.repair(kill)

    @rule(pick=picks, kill=kills)
    def an_ingest_entry_is_lost_and_repaired(self, pick, kill):
        log = self.rig.logs.ingest
        # Nothing shows that the last one is gone. The trainer reads its offsets again.
        number = one_of(range(log.refresh().entries - 1, 0, -1), pick)
        if change := getattr(log.find(number).entry, "monitoring", None):
            self.maybe_lost_figures.update(*(listed.starts for listed in change.final_files))
        self.spoil(log.path(number), pick)
        self.maybe_not_in_event_log |= self.dropped_rows()
        self.repair(kill)

    @rule(pick=picks, kill=kills)
    def a_commit_entry_is_lost_that_a_snapshot_has(self, pick, kill):
        self.work()
        log = self.rig.logs.commits
        log.save_snapshot(every=1)
        self.spoil(log.path(one_of(range(log.state.entries - 1, 0, -1), pick)), pick)
        self.repair(kill)

    def dropped_rows(self):
        """Only landed rows can mend activity's event log."""
        return {
            name
            for name, p in self.model.payments.items()
            if p.place != "waiting" and p.hour + 1 + HORIZON <= self.model.now
        }

    def spoil(self, path, pick):
        file = self.rig.config.store / path
        file.unlink() if pick % 2 else file.write_bytes(b"damaged")

    def lose(self, paths):
        """Tells the model of the facts that these files were the only copy of."""
        state = self.rig.state
        if any(path.startswith("trail/") for path in paths):
            self.maybe_not_in_event_log |= self.dropped_rows()
        for listed in self.rig.logs.ingest.state.monitoring.final_files:
            if listed.file.path in paths:
                self.maybe_lost_figures.update(listed.starts)
        self.has_lost_ids |= any(path.startswith("ids/") for path in paths)
        for held in state.held.all:
            if held.rows.path in paths:
                self.model.discard(hour_of(held.start))

        def is_whole(samples):
            return samples and paths.isdisjoint(file.path for file in samples.files)

        if state.samples and not is_whole(state.samples):
            whole = (n for n, version in state.versions.kept.items() if is_whole(version.samples))
            self.model.restore(max(whole, default=None))

    def repair(self, kill):
        with killed_after(kill):
            repair_store(self.rig.config, examine(self.rig.store))
        repair_store(self.rig.config, examine(self.rig.store))
        self.rig.restart()
        self.ingest()
        self.work()
        self.check_the_store()
