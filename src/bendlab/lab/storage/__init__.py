"""Scene files and links."""
