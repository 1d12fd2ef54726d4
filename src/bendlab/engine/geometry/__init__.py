"""Plane geometry for pictures: curves, projections, subspaces and windows."""
