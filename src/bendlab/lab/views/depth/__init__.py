"""The Depth view: a stack's regions, layers and units."""
