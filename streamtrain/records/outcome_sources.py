"""Who has said whether a payment went through. The higher number stands."""

NOT_TOLD, SERVED_ACTION, REPORTED_OUTCOME = range(3)
"""Nobody; the action that was served; and the issuer or the client."""
