"""Scenes, frames, lessons and the session that answers a page."""
