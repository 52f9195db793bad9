"""What `set_output` does beyond scikit-learn's own wrapping of `transform`."""

from sklearn import get_config

from .._data.arrays import Array, host, is_dask
from .._data.frames import column_labels, is_frame
from .._model.model import Model


def chosen_output(estimator: object, X: object) -> str:
    """Give "default", "pandas" or "polars". A lazy result cannot be a frame."""
    # scikit-learn has no public way to read what set_output chose.
    chosen = getattr(estimator, "_sklearn_output_config", {}).get("transform")
    output: str = chosen or get_config()["transform_output"]
    if output != "default" and is_dask(X):
        raise ValueError(
            f"The result for a Dask collection is a lazy array, which {output} output "
            'would pull into memory. Use set_output(transform="default") and '
            "dask.dataframe.from_dask_array."
        )
    return output


def as_columns(values: Array, X: object, model: Model, output: str) -> Array:
    """Label values that have one column for each of X's, as `output` asks."""
    if output == "default":
        return values
    labels = column_labels(X) if is_frame(X) else model.feature_names
    if labels is None:
        labels = tuple(f"x{i}" for i in range(model.n_features))
    if output == "polars":
        import polars

        return polars.from_numpy(host(values), list(map(str, labels)), orient="row")  # type: ignore[return-value]
    import pandas

    index = X.index if isinstance(X, pandas.DataFrame) else None
    return pandas.DataFrame(host(values), index, list(labels))
