"""Erase, verify, repair, retention and upgrade. Each walks the one list of the state's parts."""
