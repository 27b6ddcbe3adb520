"""Sends an analyst's verdict to a label feed's topic, unless another's has come first."""

from connectors.errors import BrokerError
from connectors.kafka.producer import Producer
from streamtrain.batch.landed import landed_record
from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError, Overtaken, suggestion
from streamtrain.investigation.view import StoreView
from streamtrain.records.feeds import Feed
from streamtrain.records.json_text import encode_json
from streamtrain.records.keys import id_key
from streamtrain.records.tables import event_times
from streamtrain.records.times import micros, now
from streamtrain.store.authors import author
from streamtrain.store.verdicts import AnalystVerdict, VerdictGiven, VerdictLog, VerdictSent

_KAFKA_SECONDS = 5


def verdict_feed(config: Config) -> Feed:
    """Raises if the config has none that can take verdicts."""
    feeds = Feed.all_of(config)
    if name := config.console.verdict_feed:
        names = [feed.name for feed in feeds if feed.name]
        if name not in names:
            known = suggestion(name, names) if names else "list the feeds under labels"
            raise ConfigError(f"console.verdict_feed: no feed is called {name}; {known}")
        feeds = tuple(feed for feed in feeds if feed.name == name)
    fit = [feed for feed in feeds if config.kafka and _takes_verdicts(feed)]
    if config.task != "binary" or not fit:
        raise ConfigError(
            "labels: verdicts need a binary task, and a feed with a topic, no envelope, and a "
            'field that can say both "fraud" and "good"; add one'
        )
    # One with a default is most likely the disputes'.
    return min(fit, key=lambda feed: feed.default is not None)


def _takes_verdicts(feed: Feed) -> bool:
    says_both = not feed.values or {0, 1} <= {meaning for _, meaning in feed.values}
    return bool(feed.topic and feed.field and feed.envelope == "none" and says_both)


def payment_hash(view: StoreView, key: int) -> int:
    """What the verdict log knows a payment by, from its `id_key`."""
    return view.hasher.of_values(["verdict", str(key)])


def give_verdict(
    view: StoreView, log: VerdictLog, record_id: str, is_fraud: bool, seen: int
) -> AnalystVerdict:
    """`seen` is the number of the verdict that the analyst was shown, or 0 for none."""
    config, feed = view.config, verdict_feed(view.config)
    [paid_at] = event_times(landed_record(config, record_id, view.logs)).tolist()
    payment = payment_hash(view, id_key(record_id))

    # 1. Claim the payment. Only one writer can create the log's next entry.
    with log.lock:
        while True:
            before = log.refresh().standing.get(payment)
            if before and before.is_fraud == is_fraud and before.is_sent:
                return before
            if before and before.is_fraud != is_fraud and before.number != seen:
                raise Overtaken(
                    f"meanwhile {before.by} has called this payment {before.word}: "
                    "give yours again to overrule that"
                )
            time = _label_time(view, paid_at, before)
            if log.try_append(VerdictGiven(payment, is_fraud, time, author())):
                verdict = log.state.standing[payment]
                break

    # 2. Send it. Until step 3 the payment stays in the queue, and says that this has not happened.
    record = feed.record(record_id, float(is_fraud), verdict.time, config)
    try:
        with Producer(config.require_kafka().access(), feed.topic or "", _KAFKA_SECONDS) as topic:
            topic.send(encode_json({"reviewed_by": verdict.by} | record), record_id.encode())
    except BrokerError as error:
        raise BrokerError(
            f"it has not reached Kafka, so give it again when Kafka is back. {error}"
        ) from error

    # 3. Say that Kafka has it.
    while not log.try_append(VerdictSent(payment, verdict.number)):
        log.refresh()
    log.save_snapshot()
    return verdict


def _label_time(view: StoreView, paid_at: int, before: AnalystVerdict | None) -> int:
    """Now, unless the stream is a replay of a past so old that no label from now would count."""
    window = view.config.window
    deadline = paid_at - paid_at % micros(window.size) + micros(window.size + window.horizon)
    time = now() if now() <= deadline else view.clock
    # Of one feed's labels the latest stands, in whichever order they are sent.
    return max(time, paid_at, before.time + 1 if before else paid_at)
