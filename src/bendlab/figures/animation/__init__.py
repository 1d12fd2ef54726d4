"""Animations of scenes, as GIF or MP4."""
