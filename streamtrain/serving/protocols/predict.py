"""POST /predict: records as they are on the topic, one or a list."""

from functools import partial
from urllib.parse import parse_qs

from streamtrain.decisions.actions import ACTIONS, BLOCK
from streamtrain.records.json_text import check_size
from streamtrain.serving.http.messages import HttpError, Reply
from streamtrain.serving.protocols.bodies import decode_body
from streamtrain.serving.scoring.scorer import Query, Result, Scorer, check_rows

_YES, _NO = ("", "1", "true"), ("0", "false")


def read_records(scorer: Scorer, body: bytes, query_string: bytes, max_rows: int) -> Query:
    request = decode_body(body)
    explain, with_columns = _options(query_string) if query_string else (False, False)
    as_list = isinstance(request, list)
    if isinstance(request, list):
        check_rows(len(request), max_rows, explain)
        features = scorer.encode(records := request)
    else:
        check_size(body)
        features, records = scorer.encode_one(request), [request]
    activity = scorer.activity_of(records) if with_columns else None
    return Query(*features, explain, partial(_render, scorer, as_list, activity))


def _options(query_string: bytes) -> tuple[bool, bool]:
    given = parse_qs(query_string.decode("latin-1"), keep_blank_values=True)
    choices = {name: given.get(name, _NO)[-1].lower() for name in ("explain", "columns")}
    for name, choice in choices.items():
        if choice not in _YES + _NO:
            raise HttpError(400, f"{name}: write true or false")
    return choices["explain"] in _YES, choices["columns"] in _YES


def _render(
    scorer: Scorer, as_list: bool, activity: list[dict[str, object]] | None, result: Result
) -> Reply:
    number = scorer.version.number
    answers = [{"score": score, "version": number} for score in result.scores.tolist()]
    for answer, ruling in zip(answers, result.rulings or (), strict=False):
        answer["flagged"] = ruling.action == BLOCK
        answer["action"] = ACTIONS[ruling.action]
        answer["decided_by"] = ruling.decided_by
        if scorer.decision.gives_chances:
            answer["pass_chance"] = ruling.pass_chance
    for answer, payment in zip(answers, result.payments, strict=True):
        if payment.lacked:
            answer["lacked"] = payment.lacked
    if result.contributions is not None:
        for answer, (*shares, bias) in zip(answers, result.contributions.tolist(), strict=True):
            by_name = dict(zip(scorer.encoding.schema.features, shares, strict=True))
            answer |= {"contributions": by_name, "bias": bias}
    for answer, own in zip(answers, activity or (), strict=False):
        answer |= own
    return Reply.json(200, answers if as_list else answers[0])
