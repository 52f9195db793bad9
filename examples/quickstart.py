"""Fit kernel PCA to handwritten digits, project new ones, and denoise them.

    python examples/quickstart.py [picture.png] [--tune]

The picture needs matplotlib. --tune repeats the search that chose each method's
settings, on validation rows that are neither fitted nor scored.
"""

import argparse

import numpy as np
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.model_selection import ParameterGrid

from kpca import KernelPCA


def pca(train, noisy, **settings):
    model = decomposition.PCA(**settings).fit(train)
    return model.inverse_transform(model.transform(noisy))


def learned_inverse(train, noisy, **settings):
    model = decomposition.KernelPCA(
        kernel="rbf", fit_inverse_transform=True, **settings
    )
    return model.fit(train).inverse_transform(model.transform(noisy))


def preimages(train, noisy, **settings):
    return KernelPCA(kernel="rbf", **settings).fit(train).denoise(noisy)


KERNEL_GRID = {
    "n_components": [32, 64, 128, 256, 512],
    "gamma": [0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5],
}
# Each method, its tuned settings, and the grid that they came from.
METHODS = {
    "PCA": (pca, {"n_components": 17}, {"n_components": range(1, 65)}),
    "scikit-learn": (
        learned_inverse,
        {"n_components": 64, "gamma": 0.03, "alpha": 0.1},
        KERNEL_GRID | {"alpha": [0.003, 0.01, 0.03, 0.1, 0.3]},
    ),
    "kpca": (preimages, {"n_components": 512, "gamma": 0.3}, KERNEL_GRID),
}


def tuned(method, grid, train, noisy, clean):
    def error(settings):
        return np.mean((method(train, noisy, **settings) - clean) ** 2)

    return min(ParameterGrid(grid), key=error)


def draw(images, clean, labels, path):
    """The first test image of each digit, as each method leaves it."""
    from matplotlib.figure import Figure

    first = np.unique(labels, return_index=True)[1]
    figure = Figure(figsize=(8, 3.6))
    figure.subplots_adjust(left=0.14, right=1, bottom=0.02, top=0.98)
    for ax, (name, rows) in zip(figure.subplots(5), images.items(), strict=True):
        digits = np.pad(rows[first].reshape(-1, 8, 8), [(0, 0), (0, 0), (0, 1)])
        ax.imshow(np.hstack(digits), cmap="gray_r", vmin=0, vmax=1)
        error = np.mean((rows - clean) ** 2)
        label = f"{name}\nerror {error:.4f}" if error else name
        ax.text(-2, 3.5, label, ha="right", va="center")
        ax.set_axis_off()
    figure.savefig(path, dpi=100)


def main(picture=None, tune=False):
    rng = np.random.default_rng(0)
    X, y = load_digits(return_X_y=True)
    order = rng.permutation(len(X))
    X, y = X[order] / 16, y[order]
    noisy = X + rng.normal(0, 0.25, X.shape)
    train, validation, test = X[:1000], slice(1000, 1300), slice(1300, None)

    model = KernelPCA(8, kernel="rbf", gamma="median").fit(train)
    share = model.explained_variance_ratio_.sum()
    print(f"Scores of new rows: {model.transform(X[test]).shape}")
    print(f"They explain {share:.0%} of the variance, with gamma={model.gamma_:.3f}.")

    print(f"\nMean squared error\n{'noisy':14}{np.mean((noisy - X)[test] ** 2):.4f}")
    images = {"original": X[test], "noisy": noisy[test]}
    for name, (method, settings, grid) in METHODS.items():
        if tune:
            settings = tuned(method, grid, train, noisy[validation], X[validation])
        images[name] = method(train, noisy[test], **settings)
        print(f"{name:14}{np.mean((images[name] - X[test]) ** 2):.4f}  {settings}")
    if picture:
        draw(images, X[test], y[test], picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", help="where to save the picture")
    parser.add_argument("--tune", action="store_true", help="search for the settings")
    main(**vars(parser.parse_args()))
