"""A history as a frame: a pure function of its observations, for the page and figures."""
