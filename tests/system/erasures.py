"""Erasures by card and by id, also while a batch is on its way in."""

from hypothesis import strategies as st
from hypothesis.stateful import rule

from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.parts import listed_paths
from tests.system.setting import CARDS, cards, kills, one_of, picks


class Erasures:
    def ask_to_erase(self, whom):
        if whom in CARDS:
            # Only a row leads from a card to its labels, and retention may have dropped it.
            landed = {n for n, p in self.model.payments.items() if p.copies and p.card == whom}
            self.rig.logs.refresh()
            kept = self.traces.ids_with_cards(listed_paths(self.rig.logs))
            self.untraceable |= landed - kept - self.erased()
            erase_records(self.rig.config, [], [f"card={whom}"], "")
            self.model.erase_card(whom, self.hour)
        else:
            name = one_of([*self.model.payments][::-1], whom)
            erase_records(self.rig.config, [name], [], "")
            self.model.payments[name].is_erased = True
            self.untraceable.discard(name)

    def erased(self):
        return {name for name, payment in self.model.payments.items() if payment.is_erased}

    @rule(whom=cards | picks, kill=kills)
    def something_is_erased(self, whom, kill):
        self.ask_to_erase(whom)
        self.work(kill)
        if not any(self.on_landing.values()):
            self.check_the_store()

    @rule(whom=cards | picks, is_asked_first=st.booleans())
    def something_is_erased_while_a_batch_is_in_flight(self, whom, is_asked_first):
        asked = [whom]

        def meanwhile():
            if asked and not is_asked_first:
                self.ask_to_erase(asked.pop())
            self.rig.logs.refresh()
            self.rig.keeper.erase()

        self.send_copy(self.model.add(self.hour - 1, whom if whom in CARDS else CARDS[0]), 0)
        if is_asked_first:
            self.ask_to_erase(whom)
        self.ingest(meanwhile=meanwhile)
        self.work()
        self.check_the_store()
