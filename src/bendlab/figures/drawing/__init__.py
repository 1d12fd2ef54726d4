"""Matplotlib drawing code that the views' figures share."""
