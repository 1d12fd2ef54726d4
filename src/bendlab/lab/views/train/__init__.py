"""The Train view: a network in training, and its history."""
