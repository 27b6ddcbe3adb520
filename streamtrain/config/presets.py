"""The names of the columns that every entity has. features/aggregates/presets.py defines them."""

FAMILIES = {
    "counts": ("count_10m", "count_1h", "count_1d", "count_7d", "count_30d"),
    "amounts": ("amount_1h", "amount_1d", "amount_over_recent", "amount_over_usual"),
    "times": ("seconds_since_last", "seconds_since_first"),
    "reports": (
        *("reports_1d", "reports_7d", "reports_30d"),
        *("report_rate_1d", "report_rate_7d", "report_rate_30d"),
        *("seconds_since_report", "report_age_days"),
    ),
}
OWN_PRESETS = tuple(name for names in FAMILIES.values() for name in names)
WITH_THE_LABEL_DELAY = ("amount_over_usual", *FAMILIES["reports"])

PAIRS = "pairs"
"""The family of the next three, which have another entity's name in them."""
MET, NEW_PARTNERS = "with_{}", "new_{}_1d"
MET_REVERSED = "with_{}_reversed"
"""For two roles: how often the same two keys have met the other way round."""

SHARE = "{}_share"
"""The further column of a declared count that has a `where`."""
