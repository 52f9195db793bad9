"""Reading a saved model."""

from .files import FilePath, read_state
from .model import Model
from .state import file_fields


def load(path: FilePath) -> Model:
    """Read a model that `save` wrote. This needs no scikit-learn, and runs no pickle.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Model

    Raises
    ------
    ValueError
        If the file is truncated, not a kpca model, inconsistent, or in a newer format.

    Examples
    --------
    >>> import tempfile, kpca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kpca.KernelPCA(1).fit([[0, 0], [3, 4]]).save(f"{folder}/model.npz")
    ...     kpca.load(f"{folder}/model.npz")
    <kpca.Model: exact linear, 2 columns to 1 components>
    """
    return Model(**read_state(path, file_fields))
