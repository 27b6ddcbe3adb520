"""What an analyst asks of the store: about one payment, one key, or the payments under review."""
