"""What a valid record is: its schema, event time, label and category codes."""
