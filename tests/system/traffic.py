"""What can come from Kafka: payments, labels and events, early, late, twice or malformed."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from streamtrain.ingest.dead_letters import replay_dead_letters
from streamtrain.records.times import iso
from tests.system.plain_model import HORIZON
from tests.system.setting import (
    CARDS,
    NO_KILL,
    RECENT_HOURS,
    VERDICTS,
    cards,
    instant,
    kills,
    labels,
    one_of,
    picks,
)


class Traffic:
    @rule(holds=st.sampled_from([False, False, True]), kill=kills)
    def an_hour_passes(self, holds, kill):
        hour, self.hour, self.holds = self.hour, self.hour + 1, holds
        for name, payment in self.model.payments.items():
            if payment.hour == hour:
                self.send_copy(name, None)
        for at, label in enumerate([0, 1, None, None, 0]):
            self.send_copy(self.model.add(hour, one_of(CARDS, hour + at), at != 3), label)
        self.a_card_logs_in(one_of(CARDS, hour), place=hour % 3, age=0, times=1)
        self.the_issuer_answers(len(self.model.payments) - 1, ok=1, times=1, is_recent=False)
        self.ingest()
        self.work(kill)
        assert self.model.overdue(hour) == []

    @rule(holds=st.lists(st.sampled_from([False, False, True]), min_size=2, max_size=4))
    def hours_pass(self, holds):
        for each in holds:
            self.an_hour_passes(each, NO_KILL)

    @rule(kill=kills)
    def a_batch_lands(self, kill):
        self.ingest(kill)
        self.rig.keeper.maintain()

    @rule(pick=picks, label=labels, times=st.integers(1, 2))
    def a_label_comes(self, pick, label, times):
        for _ in range(times):
            self.send_label(self.recent(pick), label)

    @rule(pick=picks, verdict=st.sampled_from([*VERDICTS]))
    def a_reviewer_decides(self, pick, verdict):
        reviews = self.model.payments[name := self.recent(pick)].reviews
        told = [(self.hour - 0.5, VERDICTS[verdict])] * (verdict != "unsure")
        at = iso(instant(self.hour - 0.5))
        record = {"payment_id": name, "verdict": verdict, "reported_at": at}
        self.send("reviews", record, lambda: reviews.extend(told))

    @rule(pick=picks, ok=labels, times=st.integers(1, 2), is_recent=st.just(True))
    def the_issuer_answers(self, pick, ok, times, is_recent):
        name = self.recent(pick) if is_recent else str(pick)
        payment = self.model.payments[name]
        # Never before its payment, and once at each time.
        at = max(self.hour - 0.25, payment.hour + 0.75)
        if (name, at) not in self.answered:
            self.answered.add((name, at))
            record = {"payment_id": name, "ok": ok, "time": iso(instant(at))}
            for _ in range(times):
                self.send("answers", record, lambda: payment.answers.append((at, ok)))

    @rule(card=cards, place=st.integers(0, 2), age=st.integers(0, 3), times=st.integers(1, 2))
    def a_card_logs_in(self, card, place, age, times):
        name, at = len(self.topics.records["logins"]), max(self.hour - age, 1) - 0.75
        record = {
            "login_id": f"login-{name}",
            "card": card,
            "place": place,
            "time": iso(instant(at)),
        }
        for _ in range(times):
            self.send("logins", record, lambda: self.model.logins.update({name: (card, at, place)}))

    @rule(label=labels, ahead=st.integers(0, 3), card=cards)
    def a_label_comes_before_its_record(self, label, ahead, card):
        self.send_label(self.model.add(self.hour + ahead, card), label)

    @rule(pick=picks, label=st.sampled_from([0, 1, None]))
    def a_record_comes_again(self, pick, label):
        payment = self.model.payments[name := self.recent(pick, has_landed=True)]
        is_open = payment.hour + 1 + HORIZON > self.model.now
        # A rollback finds again only the copies that changed a row that it has.
        is_kept = payment.taken_at is None or self.model.label(payment) is not None
        self.send_copy(name, label if is_open and is_kept else None)

    @rule(age=st.integers(1, RECENT_HOURS), label=st.sampled_from([0, 1, None]), card=cards)
    def a_record_comes_late(self, age, label, card):
        self.send_copy(self.model.add(max(self.hour - age, 0), card), label)

    @rule(pick=picks, label=labels, card=cards, is_mendable=st.booleans())
    def a_record_is_rejected(self, pick, label, card, is_mendable):
        other = self.recent(pick)
        payment = self.model.payments[name := self.model.add(self.hour - 1, card)]
        is_mendable &= bool(self.rig.config.schema.required)
        fault = {"country": None} if is_mendable else {"amount": "a lot"}
        self.mendable[name] = label if is_mendable else None
        record = self.record(name, label) | fault | {"refund_of": other}
        self.send("t", record, lambda: setattr(payment, "is_rejected", True))

    @precondition(lambda self: self.rig.config.schema.required and self.mendable)
    @rule(kill=kills)
    def the_config_is_mended_and_dead_letters_replayed(self, kill):
        self.ingest()
        self.rig.restart(schema={"required": []})
        self.surviving(kill, lambda: replay_dead_letters(self.rig.config))
        for name, label in self.mendable.items():
            if label is not None:
                self.model.payments[name].is_rejected = False
                self.model.payments[name].copies.append(label)
