"""The Plane view: a heatmap over the input plane, and the warped grid in the output plane."""
