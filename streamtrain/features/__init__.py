"""From a record to a model's columns: its fields, derived fields and activity."""
