"""Points with targets, from the built-in generators or from users' files."""

from bendlab.engine.data.dataset import Dataset
from bendlab.engine.data.reader import read_data

__all__ = ["Dataset", "read_data"]
