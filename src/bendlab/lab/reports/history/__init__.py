"""What follows from the observations of a monitored run: dated findings, thinning and metrics."""
