"""POST /predict: records as they are on the topic, one or a list."""

from functools import partial
from urllib.parse import parse_qs

from streamtrain.records.json_text import check_size
from streamtrain.serving.http.messages import HttpError, Reply
from streamtrain.serving.protocols.bodies import decode_body
from streamtrain.serving.scoring.scorer import Query, Result, Scorer, check_rows

_YES, _NO = ("", "1", "true"), ("0", "false")


def read_records(scorer: Scorer, body: bytes, query_string: bytes, max_rows: int) -> Query:
    request, explain = decode_body(body), bool(query_string) and _wants_reasons(query_string)
    if not isinstance(request, list):
        check_size(body)
        return Query(*scorer.encode_one(request), explain, partial(_render, scorer, False))
    check_rows(len(request), max_rows, explain)
    return Query(*scorer.encode(request), explain, partial(_render, scorer, True))


def _wants_reasons(query_string: bytes) -> bool:
    given = parse_qs(query_string.decode("latin-1"), keep_blank_values=True)
    choice = given.get("explain", _NO)[-1].lower()
    if choice not in _YES + _NO:
        raise HttpError(400, "explain: write true or false")
    return choice in _YES


def _render(scorer: Scorer, as_list: bool, result: Result) -> Reply:
    number = scorer.version.number
    answers = [{"score": score, "version": number} for score in result.scores.tolist()]
    if result.flagged is not None:
        for answer, flagged in zip(answers, result.flagged.tolist(), strict=True):
            answer["flagged"] = flagged
    if result.pass_chances is not None:
        for answer, chance in zip(answers, result.pass_chances.tolist(), strict=True):
            answer["pass_chance"] = chance
    if result.contributions is not None:
        for answer, (*shares, bias) in zip(answers, result.contributions.tolist(), strict=True):
            by_name = dict(zip(scorer.encoding.schema.features, shares, strict=True))
            answer |= {"contributions": by_name, "bias": bias}
    return Reply.json(200, answers if as_list else answers[0])
