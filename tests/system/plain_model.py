"""What the store should hold, worked out a payment at a time. Times are hours."""

from dataclasses import dataclass, field

from sklearn.metrics import average_precision_score, roc_auc_score

from tests.features.plain import Paid

DELAY, HORIZON, GRACE = 1, 4, 10
MEMORY = 1 + HORIZON + GRACE
COSTS = {"fraud": {"fixed": 1, "share": 1.0}, "wrong_decline": {"fixed": 2, "share": 0.5}}


def served_score(name):
    return int(name) * 7 % 16 / 16 + 1 / 32


def figures_of(labelled):
    """From pairs of a payment's name and its label. Its amount is the length of its name."""
    scores, labels = [served_score(name) for name, _ in labelled], [label for _, label in labelled]
    money = dict.fromkeys(("fraud_stopped", "fraud_missed", "good_declined", "loss"), 0)
    for (name, label), score in zip(labelled, scores, strict=True):
        amount = len(name)
        is_blocked = score * (1 + amount) > (1 - score) * (2 + amount / 2)
        if label:
            money["fraud_stopped" if is_blocked else "fraud_missed"] += amount
            money["loss"] += 0 if is_blocked else 1 + amount
        elif is_blocked:
            money["good_declined"] += amount
            money["loss"] += 2 + amount / 2
    has_both = len(set(labels)) == 2
    return {
        "measured": len(labels),
        "frauds": sum(labels),
        "auc": roc_auc_score(labels, scores) if has_both else None,
        "average_precision": average_precision_score(labels, scores) if has_both else None,
        "calibration": sum(scores) / sum(labels) if any(labels) else None,
    } | (money if labels else dict.fromkeys(money))


@dataclass(eq=False)
class Payment:
    hour: int
    card: str
    is_observed: bool = True
    copies: list = field(default_factory=list)
    """The label on each copy that has landed."""
    reports: list = field(default_factory=list)
    reviews: list = field(default_factory=list)
    """As `reports`, from the feed that ranks first."""
    answers: list = field(default_factory=list)
    """Pairs of a time and whether the issuer approved."""
    is_rejected: bool = False
    is_erased: bool = False
    place: str = "waiting"
    taken_at: int | None = None
    """The window whose step took it."""


class PlainModel:
    def __init__(self, presumed):
        self.presumed, self.now = presumed, 0
        self.payments, self.versions = {}, {}
        self.released, self.excluded, self.unmatched = set(), set(), set()
        self.held, self.unsure = set(), set()
        """A restored reservoir lacks the unsure, whose rows retention may have dropped since."""
        self.erased_cards = {}
        """For each, the first hour that its erasure does not cover."""
        self.listed, self.rule = set(), None
        """Cards with their actions, and the action of a rule that every payment matches."""
        self.blocked_devices = set()
        """By their cards, each of which has a device of its own."""
        self.figures, self.final_before = {}, -HORIZON
        self.logins = {}
        """By id, each one's card, time and address."""

    def action(self, card):
        listed = [action for action in ("allow", "block") if (card, action) in self.listed]
        return listed[0] if listed else "block" if card in self.blocked_devices else self.rule

    def add(self, hour, card, is_observed=True):
        name = str(len(self.payments))
        is_erased = hour < self.erased_cards.get(card, 0)
        self.payments[name] = Payment(hour, card, is_observed, is_erased=is_erased)
        return name

    def step(self, window, is_held, version):
        forgotten_before, self.now = self.now - MEMORY, window + 1 + DELAY
        self.held |= {window} if is_held else set()
        for name, payment in self.payments.items():
            if payment.is_erased:
                continue
            if payment.copies:
                self.unmatched.discard(name)
            elif any(
                label and time <= self.now for time, label in payment.reports + payment.reviews
            ):
                self.unmatched.add(name)
            if payment.place == "waiting" and payment.copies and payment.hour <= window:
                payment.place, payment.taken_at = "held" if is_held else "learned", window
                if payment.hour < forgotten_before and self.presumed is not None:
                    payment.place = "too late"
            elif payment.place == "held" and payment.taken_at in self.released:
                payment.place = "learned"
        if version:
            self.versions[version] = {
                n: self.label(p) for n, p in self.payments.items() if p.place == "learned"
            }

    def discard(self, window):
        for payment in self.payments.values():
            if payment.place == "held" and payment.taken_at == window:
                payment.place = "gone"

    def restore(self, version):
        """None stands for an empty reservoir."""
        for name, payment in self.payments.items():
            if payment.place in ("learned", "gone"):
                payment.place = "learned" if name in self.versions.get(version, ()) else "gone"
            is_past = payment.hour + 1 + HORIZON <= self.now
            if is_past and self.versions.get(version, {}).get(name, 0) is None:
                self.unsure.add(name)

    def erase_card(self, card, hour):
        self.erased_cards[card] = hour
        self.listed -= {(card, "allow"), (card, "block")}
        for payment in self.payments.values():
            payment.is_erased |= payment.card == card and payment.hour < hour

    def label(self, payment):
        deadline = min(self.now, max(payment.hour + 1 + HORIZON, payment.taken_at + 1 + DELAY))
        return self.label_by(payment, deadline)

    def label_by(self, payment, deadline):
        for feed in (payment.reviews, payment.reports):
            if reports := [report for report in feed if report[0] <= deadline]:
                return max(reports)[1]
        answers = [answer for answer in payment.answers if answer[0] <= deadline]
        went_through = max(answers)[1] if answers else payment.is_observed
        given = [label for label in payment.copies if label == 1 or (label == 0 and went_through)]
        return given[-1] if given else self.presumed if went_through else None

    def restate(self):
        """Each hour's figures follow all that has landed, until a step has passed its horizon."""
        self.figures = {h: found for h, found in self.figures.items() if h < self.final_before}
        by_hour = {}
        for name, p in self.payments.items():
            if p.copies and not p.is_erased and p.hour >= self.final_before:
                by_hour.setdefault(p.hour, []).append(
                    (name, self.label_by(p, p.hour + 1 + HORIZON))
                )
        self.final_before = self.now - HORIZON
        for hour, own in by_hour.items():
            found = figures_of([(name, label) for name, label in own if label is not None])
            self.figures[hour] = found | {"payments": len(own), "final": hour < self.final_before}

    def learned(self):
        labels = {
            name: self.label(p)
            for name, p in self.payments.items()
            if p.place == "learned" and not p.is_erased and p.hour not in self.excluded
        }
        return {name: label for name, label in labels.items() if label is not None}

    def agrees_with(self, learned):
        assert {
            n: label for n, label in self.learned().items() if n in learned or n not in self.unsure
        } == learned

    def activity(self, without=()):
        """A held window's labels count once it is released, and whatever the reservoir has."""
        found = []
        for name, p in self.payments.items():
            if p.copies and not p.is_erased and p.hour not in self.excluded and name not in without:
                found.append(paid := Paid((p.hour + 0.5) * 3600, {"card": p.card}, len(name)))
                if p.hour not in self.held - self.released:
                    first = min((time for time, _ in p.reviews), default=float("inf"))
                    told = [*(report for report in p.reports if report[0] < first), *p.reviews]
                    paid.reported = [(time * 3600, label) for time, label in told]
                    paid.on_copies = [label for label in p.copies if label is not None]
        return found

    def events(self, stream):
        """Each one's card, time in seconds and value."""
        kept = [p for p in self.payments.values() if p.copies and not p.is_erased]
        if stream == "logins":
            own = [e for e in self.logins.values() if e[1] >= self.erased_cards.get(e[0], 0)]
        elif stream == "answers":
            own = [(p.card, time, ok) for p in kept for time, ok in set(p.answers)]
        else:
            own = [(p.card, p.hour + 0.5, len(n)) for n, p in self.payments.items() if p in kept]
        return [(c, time * 3600, v) for c, time, v in own if time // 1 not in self.excluded]

    def dead_letters(self):
        return {name for name, p in self.payments.items() if p.is_rejected and not p.is_erased}

    def overdue(self, clock):
        """The payments of matured windows that no step has had."""
        return [
            name
            for name, p in self.payments.items()
            if p.place == "waiting" and p.copies and not p.is_erased
            if self.now < p.hour + 1 + DELAY <= clock
        ]
