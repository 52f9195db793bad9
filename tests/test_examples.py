"""The examples run as scripts, and print the figures that the docs quote."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import gaussian

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a script, and return the numbers of each line by the label before them."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        parts = (line.strip().partition("  ") for line in lines)
        return {
            label: [float(number) for number in re.findall(r"\d+\.\d+", rest)]
            for label, _, rest in parts
        }

    return run


@pytest.fixture
def plant(tmp_path):
    """Six sensors with two causes. In each faulty run, one sensor jumps at row 100."""
    rows = gaussian(2100, 2) @ gaussian(2, 6, 1) + 0.1 * gaussian(2100, 6, 2)
    runs = rows[900:].reshape(3, 400, 6)
    runs[1, 100:, 0] += 30
    runs[2, 100:, 4] -= 30
    np.savez(tmp_path / "plant.npz", X_train=rows[:900], X_test=runs, fault_start=100)
    return tmp_path / "plant.npz"


def test_quickstart_beats_both_rivals_without_matplotlib(run, monkeypatch):
    for name in "matplotlib", "matplotlib.figure":
        monkeypatch.setitem(sys.modules, name, None)
    printed = run("quickstart.py")
    errors = [printed[name][0] for name in ("noisy", "PCA", "scikit-learn", "kpca")]
    assert_allclose(errors, [0.0627, 0.0271, 0.0183, 0.0127], atol=1.5e-4)


def test_quickstart_tunes_to_the_least_error():
    example = runpy.run_path(str(EXAMPLES / "quickstart.py"))
    clean = gaussian(200, 2) @ gaussian(2, 10, 1)
    noisy = clean + 0.1 * gaussian(200, 10, 2)
    grid = {"n_components": [1, 2, 8]}
    best = example["tuned"](example["pca"], grid, clean, noisy, clean)
    assert best == {"n_components": 2}


def test_mika_comes_within_a_tenth_of_the_paper(run):
    printed = run("mika_1999.py", "--seeds", 7)
    ours = [printed[str(count)][1] for count in range(1, 10)]
    paper = [1.07, 1.26, 1.44, 1.64, 1.91, 2.08, 2.22, 2.34, 2.47]
    assert_allclose(ours, paper, rtol=0.1)


@pytest.mark.parametrize(("shift", "area"), [(4, 1), (0, 0.5)])
def test_hoffmann_separates_classes_only_if_they_differ(run, tmp_path, shift, area):
    y = np.arange(600) % 3 == 0
    np.savez(tmp_path / "cells.npz", X=gaussian(600, 9) + shift * y[:, None], y=y)
    printed = run("hoffmann_2007.py", tmp_path / "cells.npz")
    assert printed["kpca"][0] == pytest.approx(area, abs=0.001 if shift else 0.08)


def test_tennessee_eastman_counts_false_alarms_and_detections(run, plant):
    printed = run("tennessee_eastman.py", plant)
    for name in (
        "the default detector",
        "with a linear kernel",
        "linear PCA, error or T²",
    ):
        false_alarms, found, found_at_rate = printed[name]
        assert false_alarms < 3
        assert found == found_at_rate == 100


def test_examples_draw_their_pictures(run, plant, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    run("quickstart.py", tmp_path / "digits.png")
    run("tennessee_eastman.py", plant, tmp_path / "chart.png")
    assert image.imread(tmp_path / "digits.png").shape[:2] == (360, 800)
    assert image.imread(tmp_path / "chart.png").shape[:2] == (300, 900)
