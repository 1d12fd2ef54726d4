"""Thin adapters that carry messages between a page and its session."""
