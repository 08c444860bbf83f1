"""What each way of sharing a card takes from it."""
