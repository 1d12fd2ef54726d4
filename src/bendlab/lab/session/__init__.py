"""The controller that applies a page's actions and replies with frames."""
