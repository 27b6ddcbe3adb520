"""One made-up history of payments, in the shapes that processors and shops export."""

import numpy as np
import pandas as pd

ROWS = 1500


def history():
    """Declined payments are never disputed. Some disputes are not about fraud."""
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.choice(40 * 86_400, ROWS, replace=False))
    is_declined = rng.random(ROWS) < 0.15
    is_disputed = ~is_declined & (rng.random(ROWS) < 0.08)
    time = pd.Timestamp("2026-03-01", tz="UTC") + pd.to_timedelta(seconds, unit="s")
    return pd.DataFrame(
        {
            "id": [f"PAY{n:07}X" for n in range(ROWS)],
            "time": time,
            "amount": rng.lognormal(3.5, 0.8, ROWS).round(2),
            "email": [f"buyer{n}@example.com" for n in rng.integers(300, size=ROWS)],
            "country": rng.choice(["US", "GB", "DE"], ROWS),
            "score": rng.integers(100, size=ROWS),
            "is_declined": is_declined,
            "is_disputed": is_disputed,
            "is_fraud": is_disputed & (rng.random(ROWS) < 0.7),
            "disputed_at": time + pd.to_timedelta(rng.integers(3600, 3 * 86_400, ROWS), unit="s"),
            "pick": rng.random(ROWS),
        }
    )


def on_the_clock(times, zone, layout="%Y-%m-%d %H:%M:%S"):
    return times.dt.tz_convert(zone).dt.strftime(layout)


def disputes_on_the_rows(h):
    reason = np.where(h.is_fraud, "fraudulent", np.where(h.pick < 0.5, "duplicate", "general"))
    columns = {
        "id": h.id,
        "Created date (UTC)": on_the_clock(h.time, "UTC"),
        "Amount": h.amount,
        "Amount Refunded": np.where(~h.is_declined & (h.pick < 0.03), h.amount, 0),
        "Currency": "usd",
        "Captured": ~h.is_declined,
        "Converted Amount": h.amount.where(~h.is_declined),
        "Decline Reason": np.where(h.is_declined, "generic_decline", ""),
        "Fee": np.where(h.is_declined, 0, (h.amount * 0.029 + 0.3).round(2)),
        "Status": np.where(h.is_declined, "Failed", np.where(h.pick < 0.03, "Refunded", "Paid")),
        "Seller Message": np.where(h.is_declined, "The bank gave no cause.", "Payment complete."),
        "Card Last4": (h.pick * 9999).astype(int),
        "Card Issue Country": h.country,
        "Card CVC Status": np.where(h.pick < 0.9, "pass", "fail"),
        "Customer Email": h.email,
        "Dispute Date (UTC)": on_the_clock(h.disputed_at, "UTC").where(h.is_disputed),
        "Dispute Reason": np.where(h.is_disputed, reason, ""),
        "Dispute Status": np.where(h.is_disputed, "lost", ""),
    }
    return pd.DataFrame(columns), None


def acquirers_words_and_a_zone(h):
    refusals = np.select([h.pick < 0.5, h.pick < 0.8], ["DECLINED", "NOT_ENOUGH_BALANCE"], "FRAUD")
    columns = {
        "Psp Reference": h.id,
        "Creation Date": on_the_clock(h.time, "Europe/Amsterdam"),
        "TimeZone": on_the_clock(h.time, "Europe/Amsterdam", "%Z"),
        "Currency": "EUR",
        "Amount": h.amount,
        "Risk Scoring": h.score,
        "Shopper Email": h.email,
        "Issuer Country": h.country,
        "Acquirer Response": np.where(h.is_declined, refusals, "APPROVED"),
        "Authorisation Code": (h.pick * 899_999 + 100_000).astype(int).where(~h.is_declined),
    }
    frauds = h[h.is_fraud]
    reported_at = on_the_clock(frauds.disputed_at, "Europe/Amsterdam")
    return pd.DataFrame(columns), pd.DataFrame(
        {"Psp Reference": frauds.id, "Record Date": reported_at}
    )


def statement_with_refunds(h):
    is_refund = h.is_declined & (h.pick < 0.4)
    gross, fee = np.where(is_refund, -h.amount, h.amount), -(h.amount * 0.03).round(2)
    columns = {
        "Date": on_the_clock(h.time, "America/Los_Angeles", "%m/%d/%Y"),
        "Time": on_the_clock(h.time, "America/Los_Angeles", "%H:%M:%S"),
        "TimeZone": on_the_clock(h.time, "America/Los_Angeles", "%Z"),
        "Status": np.where(h.is_declined & ~is_refund, "Denied", "Completed"),
        "Currency": "USD",
        "Gross": gross,
        "Fee": fee,
        "Net": (gross + fee).round(2),
        "From Email Address": h.email,
        "Transaction ID": h.id,
        "Country Code": h.country,
    }
    frauds = h[h.is_fraud]
    filed = on_the_clock(frauds.disputed_at, "America/Los_Angeles", "%m/%d/%Y")
    return pd.DataFrame(columns), pd.DataFrame({"Transaction ID": frauds.id, "Date": filed})


def a_status_in_both_files(h):
    failures = np.where(h.pick < 0.7, "processor_declined", "gateway_rejected")
    columns = {
        "Transaction ID": h.id,
        "Status": np.where(h.is_declined, failures, np.where(h.pick < 0.9, "settled", "settling")),
        "Created Datetime": on_the_clock(h.time, "America/Chicago", "%m/%d/%Y %H:%M:%S"),
        "Created Timezone": on_the_clock(h.time, "America/Chicago", "%Z"),
        "Amount Authorized": h.amount,
        "Processor Response Code": np.where(h.is_declined, 2001, 1000),
        "Country of Issuance": h.country,
        "Customer Email": h.email,
    }
    disputes = h[h.is_disputed]
    reports = {
        "Transaction ID": disputes.id,
        "Received Date": on_the_clock(disputes.disputed_at, "America/Chicago", "%m/%d/%Y %H:%M:%S"),
        "Status": np.where(disputes.is_fraud, "fraud", "legitimate"),
    }
    return pd.DataFrame(columns), pd.DataFrame(reports)


def orders_with_a_line_for_each_item(h):
    layout = "%Y-%m-%d %H:%M:%S %z"
    paid_at = on_the_clock(h.time + pd.to_timedelta(h.pick * 9000, unit="s"), "EST", layout)
    columns = {
        "Name": h.id.str.replace("X", ""),
        "Email": h.email,
        "Financial Status": np.where(
            h.is_declined, np.where(h.pick < 0.5, "voided", "pending"), "paid"
        ),
        "Paid at": paid_at.where(~h.is_declined),
        "Fulfillment Status": np.where(h.pick < 0.8, "fulfilled", "unfulfilled"),
        "Total": h.amount,
        "Discount Amount": np.where(h.pick < 0.1, 5, 0),
        "Created at": on_the_clock(h.time, "EST", layout),
        "Lineitem quantity": h.score % 3 + 1,
        "Billing Country": h.country,
        "Risk Level": np.where(h.score > 90, "High", "Low"),
        "Chargeback": h.is_fraud * 1,
    }
    orders = pd.DataFrame(columns)
    further_items = orders.loc[h.pick < 0.3, ["Name", "Email", "Created at", "Lineitem quantity"]]
    return pd.concat([orders, further_items]).sort_index(kind="stable"), None
