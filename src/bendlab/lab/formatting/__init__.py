"""Numbers and formulas as text and TeX."""
