"""The manual's case, from two topics to a rule, run as it is written."""

import json
import os
import subprocess

import pandas as pd

from streamtrain.records.times import MINUTE, SECOND, iso
from tests.commands import PATH, streamtrain_json
from tests.manual import blocks
from tests.payments import FIRST_HOUR

PAGE = "docs/aggregates.md"
FAILURES = {"taken over": 5, "forgetful": 4}


def write_exports(folder):
    payments = [
        {"payment_id": f"p{n}", "time": iso(FIRST_HOUR + n * MINUTE), "account_id": f"a{n % 40}"}
        | {"amount": 20 + n % 200, "fraud": int(n % 9 == 0)}
        for n in range(240)
    ]
    logins, paid = [("a0", FIRST_HOUR, "ok")], FIRST_HOUR + 200 * MINUTE
    for user, failures in FAILURES.items():
        logins += [(user, paid - (90 + n) * SECOND, "failed") for n in range(failures)]
        logins += [(user, paid - MINUTE, "ok"), (user, paid - 20 * MINUTE, "failed")]
        payments.append(
            {"payment_id": user, "time": iso(paid), "account_id": user, "amount": 640}
            | {"fraud": int(user == "taken over")}
        )
    pd.DataFrame(payments).to_csv(folder / "payments.csv", index=False)
    pd.DataFrame(
        {"login_id": f"l{n}", "at": iso(at), "user": user, "result": result}
        for n, (user, at, result) in enumerate(logins)
    ).to_csv(folder / "logins.csv", index=False)


def test_guessed_password_is_challenged_and_a_forgetful_customer_is_not(tmp_path):
    config, rules = blocks(PAGE, "yaml")[:2]
    (tmp_path / "config.yaml").write_text(config)
    (tmp_path / "rules.yaml").write_text(rules)
    write_exports(tmp_path)
    script = "".join(blocks(PAGE, "sh")).replace("--rules rules.yaml", "--rules rules.yaml --json")
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": PATH},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    [tried] = json.JSONDecoder().raw_decode(done.stdout)[0]["rules"]
    assert (tried["matched"], tried["frauds"], tried["fraud_amount"]) == (1, 1, 640)
    [applied] = streamtrain_json("rules", "-c", tmp_path / "config.yaml")
    assert applied["name"] == "guessed-password"
