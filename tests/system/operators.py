"""What an operator can do: settle windows, exclude, list, roll back and change the config."""

import time

from hypothesis import event
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.decisions.actions import ACTIONS
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.errors import ConfigError
from streamtrain.store.commits import actions
from tests.system.setting import (
    AGGREGATES,
    CARDS,
    DEVICE_FIELDS,
    DEVICE_NAMES,
    RECENT_HOURS,
    cards,
    device_of,
    hour_of,
    instant,
    kills,
    one_of,
    picks,
)


class Operators:
    @precondition(lambda self: self.rig.state.held.waiting)
    @rule(pick=picks, is_released=st.booleans())
    def a_held_window_is_settled(self, pick, is_released):
        start = one_of(self.rig.state.held.waiting, pick).start
        self.rig.act((actions.Released if is_released else actions.Discarded)((start,)))
        (self.model.released.add if is_released else self.model.discard)(hour_of(start))

    @rule(age=st.integers(-1, RECENT_HOURS))
    def an_hour_is_excluded(self, age):
        self.rig.act(actions.Excluded(instant(self.hour - age), instant(self.hour - age + 1)))
        self.model.excluded.add(self.hour - age)

    @rule(card=cards, action=st.sampled_from(["allow", "block", None]))
    def a_card_is_listed_or_taken_off(self, card, action):
        own = {(card, "allow"), (card, "block")}
        if action or own & self.model.listed:
            change_list(self.rig.config, ChosenKeys(f"card={card}"), action, force=True)
        self.model.listed = (
            self.model.listed | {(card, action)} if action else self.model.listed - own
        )
        self.check_a_servers_actions()

    @rule(of=st.sets(cards, min_size=1), term=st.sampled_from([None, "1d", "1ms"]))
    def a_list_of_devices_is_loaded(self, of, term):
        """In another spelling than records have. A term of 1 ms ends before anyone asks."""
        file = self.rig.folder / "devices.txt"
        file.write_text("\n".join(device_of(card).upper() for card in sorted(of) * 2))
        change_list(
            self.rig.config, ChosenKeys(self.device[0], file=file), "block", term, force=True
        )
        time.sleep(0.002)
        self.model.blocked_devices |= of if term != "1ms" else set()
        held = [key for each in self.rig.state.controls.listings for key in each.keys.tolist()]
        assert len(held) <= 3 * len(CARDS)
        self.check_a_servers_actions()

    @rule(action=st.sampled_from([*ACTIONS, None]), reads_the_device=st.booleans())
    def the_rules_change(self, action, reads_the_device):
        when = f"activity.{self.device[0] if reads_the_device else 'card'}.count_1h >= 0"
        written = [WrittenRule("any", when, action)] if action else []
        self.rig.act(actions.RulesApplied(checked_rules(written, self.rig.config)))
        self.model.rule = action
        self.rule_reads_the_device = bool(action) and reads_the_device
        self.check_a_servers_actions()

    @rule(
        name=st.sampled_from(DEVICE_NAMES),
        field=st.sampled_from(DEVICE_FIELDS),
        server_restarts=st.booleans(),
    )
    def the_device_or_its_field_is_renamed(self, name, field, server_restarts):
        has_a_new_key = field != self.device[1]
        loses_its_list = self.model.blocked_devices and has_a_new_key and name != self.device[0]
        loses_its_history = self.rule_reads_the_device and has_a_new_key
        try:
            self.rig.restart(schema={"entities": self.entities(name, field)})
        except ConfigError:
            event("a rename is refused")
            assert loses_its_list or loses_its_history
            self.rig.restart(schema={"entities": self.entities(*self.device)})
        else:
            event("a rename is taken")
            assert not loses_its_history
            self.device = name, field
        # As a trainer does when it starts.
        self.rig.publisher.publish()
        self.rig.publisher.prepare()
        if server_restarts:
            self.start_a_server()
        self.check_a_servers_actions()

    @rule(
        chosen=st.sets(st.integers(0, len(AGGREGATES) - 1)),
        lag=st.sampled_from([5, 60]),
        kill=kills,
    )
    def the_definitions_change(self, chosen, lag, kill):
        self.aggregates, self.lag = [AGGREGATES[at] for at in sorted(chosen)], lag
        declared = [each | {"by": "card"} for each in self.aggregates]
        self.rig.restart(activity={"aggregates": declared, "lag": f"{lag}s"})
        self.ingest()
        self.work(kill)
        self.check_the_store()

    @rule()
    def the_server_restarts(self):
        self.rig.logs.commits.save_snapshot(every=5)
        self.start_a_server()
        self.check_a_servers_actions()

    def restorable(self):
        kept, since = self.rig.state.versions.kept, instant(self.hour - RECENT_HOURS)
        return [n for n, version in kept.items() if version.samples and version.trained_at >= since]

    @precondition(restorable)
    @rule(pick=picks, discard=st.booleans())
    def a_version_is_rolled_back_to(self, pick, discard):
        self.rig.act(actions.RolledBack(number := one_of(self.restorable(), pick), discard))
        assert self.rig.state.live.number == number
        if discard:
            self.model.restore(number)
