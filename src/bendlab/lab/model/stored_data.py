"""The user's data sets that a scene holds besides the one in `Scene.data`."""

from bendlab.engine.data import Dataset
from bendlab.lab.model.schema import Serializable
from bendlab.lab.model.training_settings import DataSource


class StoredData(Serializable, frozen=True):
    """An imported or painted data set that is not in use, with its last source settings."""

    data: Dataset
    source: DataSource
