"""Find malignant samples as novelties, after Hoffmann 2007.

    python examples/hoffmann_2007.py breast_cancer_wisconsin.npz

The settings are those of "Kernel PCA for novelty detection". They and the paper's
figure are quoted second-hand. The file, from `numpy.savez`, holds two arrays:

    X  (683, 9)  the nine measurements of each complete row, in the original order
    y  (683,)    1 for malignant, and 0 for benign

The data is Breast Cancer Wisconsin (Original), by W. Wolberg, 1990, in the UCI Machine
Learning Repository: doi:10.24432/C5HP4Z. scikit-learn's `load_breast_cancer` is a
different data set.
"""

import argparse

import numpy as np
from sklearn.metrics import roc_auc_score

from kpca import KernelPCA


def area(X, y, seed):
    """Under the ROC curve of the rows that are not trained on."""
    X = X / X.std(axis=0) + np.random.default_rng(seed).uniform(-0.05, 0.05, X.shape)
    train = np.flatnonzero(y == 0)[:200]
    test = np.setdiff1d(np.arange(len(X)), train)
    model = KernelPCA(190, kernel="rbf", gamma=1 / 8).fit(X[train])
    return roc_auc_score(y[test], model.reconstruction_error(X[test]))


def main(path):
    with np.load(path) as data:
        areas = [area(data["X"].astype(float), data["y"], seed) for seed in range(25)]
    print("Area under the ROC curve\npaper  0.997")
    print(f"kpca   {np.median(areas):.4f}  ({min(areas):.4f} to {max(areas):.4f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", help="an .npz file with the arrays X and y")
    main(**vars(parser.parse_args()))
