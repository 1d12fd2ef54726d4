"""The public functions and classes that combine the lab with figures."""
