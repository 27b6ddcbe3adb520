"""Boosters: their parameters, the engine contract and the local engine."""
