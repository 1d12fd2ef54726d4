"""Loading, validating and running lessons."""
