"""Which of a schema's fields the readers of records, files and requests treat in each way."""

from streamtrain.expressions.definition import AMOUNT, Inputs
from streamtrain.records.schema import Schema


def numeric_fields(schema: Schema) -> tuple[str, ...]:
    quantities = (name for name in schema.sent_features if name not in schema.categorical)
    label = None if schema.task == "multiclass" or schema.label_values else schema.label
    named = (
        *quantities,
        label,
        schema.amount,
        schema.served_score,
        schema.served_version,
        schema.pass_chance,
        schema.incumbent_score,
    )
    return tuple(dict.fromkeys(filter(None, named)))


def telling_fields(schema: Schema) -> tuple[str, ...]:
    """A record that has none of these is of some other kind."""
    sent = tuple(name for name in schema.sent_features if name not in schema.retired)
    return sent or tuple(name for derived in schema.derived for name, _ in derived.inputs)


def kept_columns(schema: Schema) -> tuple[str, ...]:
    """The kept fields, by the names that a record has for them."""
    of_amount = (schema.amount, schema.currency) if AMOUNT in schema.kept_fields else ()
    own = (name for name in schema.kept_fields if name != AMOUNT)
    return tuple(dict.fromkeys(filter(None, (*of_amount, *own))))


def named_inputs(schema: Schema) -> Inputs:
    """What the config's expressions read, which only a file's header can show a slip in."""
    measured = (own for each in schema.measures for own in (each.where, each.of))
    expressions = filter(None, (schema.outcome_test, *measured))
    inputs = (each for expression in expressions for each in expression.all_inputs)
    served: Inputs = ((schema.served_action, "other"),) if schema.served_action else ()
    return (*schema.derived_inputs, *inputs, *served)
