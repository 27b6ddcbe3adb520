"""What each card, device or merchant has just done: the same in training and in serving."""
