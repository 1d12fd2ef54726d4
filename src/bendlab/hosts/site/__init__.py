"""The lab as a static web site: the same engine, run by Pyodide in the student's browser."""
