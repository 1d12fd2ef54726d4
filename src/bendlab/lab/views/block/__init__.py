"""The Block view: a slice of a real model's feed-forward block."""
