"""Model versions: loading them, their history, operators' actions and export."""
