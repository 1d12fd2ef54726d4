"""The lab's tabs. Each view is one package, and views do not import each other."""
