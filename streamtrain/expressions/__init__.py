"""Typed CEL, for rules and derived fields alike."""
