"""The rules in force, and the form in which one is checked, tried, put on trial and applied."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import ValidationError

from connectors.errors import StreamtrainError
from streamtrain.console import forms
from streamtrain.console.shared_store import shared_store
from streamtrain.decisions.actions import ACTIONS
from streamtrain.decisions.rule_counts import rule_table
from streamtrain.decisions.rule_files import WrittenRule
from streamtrain.errors import ConfigError, Overtaken
from streamtrain.investigation.rule_trial import try_rule
from streamtrain.investigation.view import StoreView
from streamtrain.records.masking import MASK, masked, unmasked
from streamtrain.records.schema import Schema
from streamtrain.records.times import DAY
from streamtrain.store.commits.rules import Rule
from streamtrain.trainer.rules import change_rule, checked_rule, rules_in_force

_DAYS = (1, 7, 30)

pages = Blueprint("rules", __name__)


@dataclass(frozen=True)
class RuleForm:
    name: str = ""
    when: str = ""
    then: str = "review"
    note: str = ""
    days: int = _DAYS[1]
    seen: str = ""
    """The identity of the rule that was opened, if one was."""

    @classmethod
    def sent(cls) -> Self:
        form = request.form
        when = form["when"].replace("\r\n", "\n").strip()
        days = forms.whole_number("days", cls.days, 1, _DAYS[-1])
        return cls(form["name"].strip(), when, form["then"], forms.note(), days, form["seen"])

    @property
    def opened(self) -> str:
        return self.seen.partition(" ")[0]

    def checked(self, view: StoreView, is_a_trial: bool) -> Rule:
        original = _rule_named(view, self.opened)
        when = unmasked(self.when, original.when) if original else self.when
        if MASK in when:
            raise ConfigError("a card's number in it is masked: write that out in full")
        try:
            written = WrittenRule(self.name, when, self.then, is_a_trial)  # type: ignore[arg-type]
        except ValidationError:
            raise ConfigError(
                "give it a name of up to 64 letters, digits, dots and dashes, and choose an action"
            ) from None
        return checked_rule(view.config, written, view.logs)


@pages.get("/rules")
def rules() -> str:
    def page(view: StoreView) -> str:
        results = rules_in_force(view.config, view.logs)
        table = rule_table(results, bool(view.config.decision.costs))
        return render_template("rules.html", rules=results, table=table)

    return shared_store().read(page)


@pages.get("/rule")
def editor() -> str:
    def page(view: StoreView) -> str:
        if "name" not in request.args:
            return _editor(RuleForm())
        if (rule := _rule_named(view, request.args["name"])) is None:
            abort(404, "No rule of that name is in force.")
        return _editor(RuleForm(rule.name, masked(rule.when), rule.then, seen=rule.identity))

    return shared_store().read(page)


@pages.post("/rule/check")
def check() -> ResponseReturnValue:
    def checked(view: StoreView, form: RuleForm) -> str:
        form.checked(view, is_a_trial=False)
        return _editor(form, is_checked=True)

    return _keeping_the_form(checked)


@pages.post("/rule/try")
def try_out() -> ResponseReturnValue:
    def tried(view: StoreView, form: RuleForm) -> str:
        trial = try_rule(view, form.checked(view, is_a_trial=False), form.days * DAY)
        table = trial and rule_table([trial.result], bool(view.config.decision.costs))
        return _editor(form, is_tried=True, trial=trial, table=table)

    return _keeping_the_form(tried)


@pages.post("/rule/apply")
def apply() -> ResponseReturnValue:
    def applied(view: StoreView, form: RuleForm) -> ResponseReturnValue:
        rule = form.checked(view, is_a_trial="trial" in request.form)
        # Under another name it is a new rule, beside the one that was opened.
        seen = form.seen if form.name == form.opened else ""
        with forms.acting():
            change_rule(view.config, form.name, rule, seen, form.note)
        return _done(f"The rule {rule.name} is {'on trial' if rule.trial else 'in force'}.")

    return _keeping_the_form(applied)


@pages.post("/rule/remove")
def remove() -> ResponseReturnValue:
    def removed(view: StoreView, form: RuleForm) -> ResponseReturnValue:
        if not form.opened:
            abort(400, "Open a rule that is in force to remove it.")
        with forms.acting():
            change_rule(view.config, form.opened, None, form.seen, form.note)
        return _done(f"The rule {form.opened} is removed.")

    return _keeping_the_form(removed)


def _keeping_the_form(
    step: Callable[[StoreView, RuleForm], ResponseReturnValue],
) -> ResponseReturnValue:
    """Whatever goes wrong, what was typed comes back with the reason."""
    store, form = shared_store(), RuleForm.sent()
    try:
        return store.read(lambda view: step(view, form))
    except StreamtrainError as error:
        if isinstance(error, Overtaken):
            current = store.read(lambda view: _rule_named(view, form.name))
            form = replace(form, seen=current.identity if current else "")
        problem = forms.sentence(str(error).removeprefix(f"{form.name}: "))
        return _editor(form, problem=problem), forms.status_of(error)


def _editor(form: RuleForm, **outcome: Any) -> str:
    """It reads nothing from the store, which may be what has failed."""
    config = shared_store().config
    nothing = {"problem": None, "is_checked": False, "is_tried": False, "trial": None}
    names = ["score", *config.schema.features, *config.schema.derived, *Schema.of(config).activity]
    return render_template(
        "rule.html",
        form=form,
        actions=ACTIONS,
        all_days=_DAYS,
        names=list(dict.fromkeys(names)),
        **nothing | outcome,
    )


def _rule_named(view: StoreView, name: str) -> Rule | None:
    return next((rule for rule in view.state.controls.rules if rule.name == name), None)


def _done(message: str) -> ResponseReturnValue:
    flash(message, "done")
    return redirect(url_for("rules.rules"), 303)
