"""From a score to a decision, which is what becomes of a payment, and what that costs."""
