"""Frames drawn by Matplotlib."""
