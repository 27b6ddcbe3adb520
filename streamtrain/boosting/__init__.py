"""Boosters: their parameters, their trees, and the engines that fit them."""
