"""The figure of each view."""
