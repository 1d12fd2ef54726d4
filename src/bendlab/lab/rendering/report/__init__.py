"""A report as a frame: a pure function of the report, for the page, figures and saved files."""
