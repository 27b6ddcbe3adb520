"""Aggregates of events by key: the columns that users know as activity."""
