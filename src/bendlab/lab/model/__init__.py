"""Everything that is saved: the scene and its parts."""
