"""How good the scores, the labels and a candidate are."""
