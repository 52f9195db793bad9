"""Two rings that PCA cannot tell apart, and kernel PCA can. This draws the README's
picture.

Usage: python examples/rings.py [PICTURE]
"""

import sys

from matplotlib.figure import Figure
from sklearn.datasets import make_circles
from sklearn.decomposition import PCA

from kpca import KernelPCA

X, ring = make_circles(800, factor=0.3, noise=0.06, random_state=0)
linear = PCA(1).fit_transform(X)[:, 0]
kernel = KernelPCA(1, kernel="rbf", gamma=2).fit_transform(X)[:, 0]

figure = Figure(figsize=(10, 2.9), layout="constrained")
rows, left, right = figure.subplots(1, 3, width_ratios=[1, 1.4, 1.4])
for label in 0, 1:
    rows.scatter(*X[ring == label].T, s=6)
    for ax, scores in (left, linear), (right, kernel):
        ax.hist(
            scores[ring == label], 40, range=(scores.min(), scores.max()), alpha=0.7
        )
rows.set(title="The rows", aspect="equal", xticks=[], yticks=[])
left.set(title="PCA mixes the rings", xlabel="first component", yticks=[])
right.set(title="Kernel PCA separates them", xlabel="first component", yticks=[])
figure.savefig(sys.argv[1] if sys.argv[1:] else "rings.png", dpi=90)
