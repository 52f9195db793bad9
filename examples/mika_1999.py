"""Denoise eleven Gaussians, after Mika et al. 1999.

    python examples/mika_1999.py

"Kernel PCA and de-noising in feature spaces" draws 100 training and 33 test rows from
each of 11 Gaussians in 10 dimensions. It denoises the test rows, and measures their
squared distance from their Gaussian's centre. The range of the centres, ±0.5, is our
inference: it reproduces the paper's figures, which are quoted second-hand.
"""

import argparse

import numpy as np
from sklearn.decomposition import PCA

from kpca import KernelPCA

SIGMA = 0.4
PAPER = [1.07, 1.26, 1.44, 1.64, 1.91, 2.08, 2.22, 2.34, 2.47]


def ratios(seed):
    """PCA's squared error over kernel PCA's, for 1 to 9 components."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-0.5, 0.5, (11, 10))
    train = rng.normal(centres.repeat(100, axis=0), SIGMA)
    clean = centres.repeat(33, axis=0)
    noisy = rng.normal(clean, SIGMA)
    model = KernelPCA(9, kernel="rbf", gamma=1 / (20 * SIGMA**2)).fit(train)
    for count in range(1, 10):
        pca = PCA(count).fit(train)
        linear = pca.inverse_transform(pca.transform(noisy))
        kernel = model.truncate(count).denoise(noisy)
        yield np.sum((linear - clean) ** 2) / np.sum((kernel - clean) ** 2)


def main(seeds=25):
    medians = np.median([list(ratios(seed)) for seed in range(seeds)], axis=0)
    print("components  paper  kpca  difference")
    for count, (paper, ours) in enumerate(zip(PAPER, medians, strict=True), 1):
        print(f"{count:10}  {paper:5.2f}  {ours:4.2f}  {ours / paper - 1:+10.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=25, help="to take the median of")
    main(**vars(parser.parse_args()))
