"""Findings and tables derived from an inspection report."""
