"""The detector on rows as plants record them: bad cells, gaps, faults and modes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plants import alarms, biased, correlated, ring, series, with_gaps
from reference import DTYPES, gaussian
from scipy import sparse

from kpca import KernelPCA, NoveltyDetector

X, NEW = gaussian(450, 5), gaussian(1000, 5, 1)
CLEAN = NoveltyDetector().fit(X)


def screened(rows, message="set aside", **parameters):
    with pytest.warns(UserWarning, match=message):
        return NoveltyDetector(**parameters).fit(rows)


@pytest.mark.parametrize(
    ("bad", "values"),
    [
        ([5], -999),
        ([300, 350, 400, 440], -999),
        (range(0, 450, 15), 9999),
        (range(0, 450, 4), -9999),
        ([1, 90, 200, 449], [40, -1e4, 1e300, -np.finfo(float).max]),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_gross_cells_are_set_aside_as_if_their_rows_were_dropped(bad, values, form):
    rows = X.copy()
    rows[bad, 2] = values
    detector = screened(form(rows), f"^{len(bad)} training row.* with a cell far")
    assert_array_equal(detector.excluded_, bad)
    expected = NoveltyDetector().fit(np.delete(X, bad, axis=0))
    assert_allclose(
        detector.decision_function(NEW), expected.decision_function(NEW), 1e-5
    )
    assert alarms(detector, biased(NEW, 2, 8)) == 1


def test_a_sentinel_is_found_in_a_column_of_mostly_zeros():
    rows = np.column_stack(
        [X, np.where(X[:, 0] > 1.5, abs(X[:, 1]) ** 3, 0), X[:, 2] > 2]
    )
    assert NoveltyDetector().fit(rows).excluded_.size == 0
    rows[[7, 99], 5] = -9999
    assert_array_equal(screened(rows).excluded_, [7, 99])


@pytest.mark.parametrize(
    ("level", "code"), [(5, -9999), (0, -999), (300, 999.9), (5, 32767), (1e-9, -1)]
)
@pytest.mark.parametrize("bad", [[7], [7, 99, 100]])
def test_a_sentinel_is_found_in_a_constant_column(level, code, bad):
    rows = np.column_stack([X, np.full(len(X), level)])
    rows[bad, 5] = code
    detector, moved = screened(rows), np.c_[NEW, np.full(len(NEW), 1.1 * level + 1e-9)]
    assert_array_equal(detector.excluded_, bad)
    assert alarms(detector, moved) == 1


@pytest.mark.parametrize(("usual", "rare"), [(0, 1), (1, 0), (0, 255), (20, 21)])
def test_a_rare_flag_is_no_sentinel(usual, rare):
    flags = np.where(np.arange(len(X)) % 150, usual, rare)
    assert NoveltyDetector().fit(np.c_[X, flags]).excluded_.size == 0


@pytest.mark.parametrize("level", [0, 20])
def test_the_rare_steps_of_a_coarse_sensor_are_normal(level):
    rows = gaussian(900, 5)
    rows[:, 0] = level + np.round(0.22 * rows[:, 0])
    assert NoveltyDetector().fit(rows).excluded_.size == 0


@pytest.mark.parametrize("size", [-999, 1e300])
def test_without_screening_every_row_is_kept_and_a_far_row_still_alarms(size):
    rows = X.copy()
    rows[[300, 350, 400, 440], 0] = size
    detector = NoveltyDetector(screen=False).fit(rows)
    assert detector.excluded_.size == 0
    assert len(detector.estimator_.X_fit_) == len(X)
    assert alarms(detector, biased(NEW, 1, 1e3)) == 1


@pytest.mark.filterwarnings("ignore:.*set aside")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("model", [None, KernelPCA(0.95, kernel="rbf", gamma="median")])
def test_heavy_tails_neither_blind_it_nor_lose_many_rows(seed, model):
    rows = np.random.default_rng(seed).lognormal(0, 2, (1300, 5))
    detector = NoveltyDetector(model).fit(rows[:300])
    assert len(detector.excluded_) <= 1
    assert alarms(detector, rows[300:]) < 0.035
    assert alarms(detector, biased(rows[300:], 0, 1e5)) == 1


@pytest.mark.parametrize("memory", [0, 0.8])
@pytest.mark.parametrize("starts", [[400], [145], [0], [442], [40, 250]])
def test_short_faults_among_the_training_rows_are_set_aside(memory, starts):
    clean, faults = series(450, 5, memory), biased(NEW, 1, 6)
    episodes = np.add.outer(starts, np.arange(8)).ravel()
    rows = clean.copy()
    rows[episodes, np.repeat([1, 3][: len(starts)], 8)] += 9
    detector = screened(rows, "short episodes")
    assert set(episodes) <= set(detector.excluded_)
    assert len(detector.excluded_) <= 2 * len(episodes)
    assert (
        alarms(detector, faults) > alarms(NoveltyDetector().fit(clean), faults) - 0.03
    )


@pytest.mark.parametrize(("count", "strays"), [(150, 2), (450, 20)])
@pytest.mark.parametrize("shuffle", [False, True])
def test_scattered_faults_that_would_set_the_limit_are_set_aside(
    count, strays, shuffle
):
    rows, bad = X[:count].copy(), 20 * np.arange(strays)
    rows[bad] *= 12 / np.linalg.norm(rows[bad], axis=1)[:, None]
    detector = screened(rows, "far from all other rows", shuffle=shuffle)
    assert_array_equal(detector.excluded_, bad)
    assert alarms(detector, biased(NEW, 0, 7)) > 0.95


def test_a_rare_but_compact_state_is_normal():
    rows = X.copy()
    rows[::25] = 0.3 * rows[::25] + [12, 0, 0, 0, 0]
    assert NoveltyDetector().fit(rows).predict([[12, 0, 0, 0, 0]]) == 1


def test_an_episode_that_only_the_kernel_sees_is_set_aside():
    rows = ring(400)
    rows[200:208] *= 0.2
    detector = screened(rows)
    assert set(range(200, 208)) <= set(detector.excluded_)
    assert detector.predict([[0, 0.2]]) == -1


STEPS = np.arange(450)


@pytest.mark.parametrize("memory", [0, 0.8])
@pytest.mark.parametrize(
    "levels",
    [8 * (STEPS >= 350), 3 * (STEPS >= 350), 50 * (STEPS < 60), 8 * (STEPS // 150)],
    ids=["late", "near", "early", "three"],
)
def test_a_mode_that_was_seen_only_once_is_normal_and_sets_no_limit(memory, levels):
    rows = series(450, 5, memory) + levels[:, None]
    detector = NoveltyDetector().fit(rows)
    for level in set(levels):
        assert alarms(detector, NEW + level) < 0.15
        assert alarms(detector, biased(NEW + level, 0, 10)) > 0.95


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("value", [0, 5])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_constant_column_that_moves_is_found_in_any_units(unit, value, form):
    def rows(others, level):
        return form(np.column_stack([others, np.full(len(others), level * unit)]))

    detector, new = NoveltyDetector().fit(rows(X[:150], value)), NEW[:50] / 2
    assert alarms(detector, rows(new, value)) == 0
    assert alarms(detector, rows(new, value).astype("f4")) == 0
    for level in value + 0.001, value - 5:
        assert alarms(detector, rows(new, level)) == 1
        assert_array_equal(
            detector.contributions(rows(new[:3], level)).argmax(axis=1), 5
        )


def test_a_column_that_is_constant_to_rounding_is_not_magnified():
    rows = np.column_stack([X, np.tile([0.3, 0.1 + 0.2], 225)])
    detector = NoveltyDetector().fit(rows)
    assert_allclose(
        detector.score_samples(rows.astype("f4")), CLEAN.score_samples(X), 1e-3
    )


def test_rare_flags_that_were_never_set_in_training_keep_the_false_alarm_rate():
    flags = np.random.default_rng(0).random((2300, 150)) < 0.002
    rows = np.column_stack([gaussian(2300, 3), flags])
    assert alarms(NoveltyDetector().fit(rows[:300]), rows[300:]) < 0.03


def test_rare_categories_are_not_set_aside():
    kinds = np.random.default_rng(0).zipf(2, len(X)).clip(max=40) - 1
    assert NoveltyDetector().fit(np.c_[X, np.eye(40)[kinds]]).excluded_.size == 0


def test_word_counts_keep_the_false_alarm_rate():
    words = (3000 ** np.random.default_rng(0).random((1300, 60))).astype(int)
    places = np.repeat(np.arange(1300), 60), words.ravel()
    counts = sparse.csr_array((np.ones(words.size), places))
    assert alarms(NoveltyDetector().fit(counts[:300]), counts[300:]) < 0.03


@pytest.mark.parametrize("shuffle", [False, True])
def test_copies_of_rows_do_not_vouch_for_each_other(shuffle):
    detector = NoveltyDetector(shuffle=shuffle).fit(np.tile(X[:150], (3, 1)))
    assert alarms(detector, NEW) < 0.03


def test_equal_rows_make_every_other_row_novel():
    detector = NoveltyDetector().fit(np.full((120, 2), 3.0))
    assert_array_equal(detector.predict([[3, 3], [3, 3.01], [3, np.nan]]), [1, -1, 1])


def test_fit_predict_finds_outliers_anywhere_among_the_rows():
    rows, outliers = X.copy(), [10, 100, 200, 280]
    rows[outliers] *= 9 / np.linalg.norm(rows[outliers], axis=1)[:, None]
    rows[400, 0] = -999
    with pytest.warns(UserWarning, match="set aside"):
        labels = NoveltyDetector().fit_predict(rows)
    assert_array_equal(labels[[*outliers, 400]], -1)
    assert (labels == -1).sum() <= 9


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_largest_numbers_alarm_with_a_finite_score(dtype):
    detector = NoveltyDetector().fit(X / 1000)
    rows = (np.finfo(dtype).max * np.eye(5)).astype(dtype)
    assert np.isfinite(detector.decision_function(rows)).all()
    assert alarms(detector, rows) == 1
    assert_array_equal(detector.contributions(rows).argmax(axis=1), range(5))


@pytest.mark.filterwarnings("ignore:.*(set aside|numbers the rows)")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "clock", [STEPS, -STEPS // 24, 1.7e9 + np.cumsum(abs(X[:, 0]))], ids=range(3)
)
def test_a_counter_or_timestamp_is_named(clock, shuffle):
    frame = pd.DataFrame(X, columns=list("abcde")).assign(stamp=clock)
    screened(frame, "column 'stamp' move one way", shuffle=shuffle)
    screened(frame.to_numpy(), "column 5 move one way", shuffle=shuffle)


def test_a_counter_that_jitters_is_named():
    screened(np.c_[X, STEPS // 10 + 0.1 * NEW[:450, 0]], "column 5 move one way")


def with_switch(rows, seed):
    """A valve that is open or shut, and two sensors that follow it."""
    noise = gaussian(rows, 3, seed)
    return (noise[:, :1] > 0) * np.array([1, 6, -6]) + noise * [0, 1, 1]


@pytest.mark.parametrize("make", [correlated, ring, with_switch])
@pytest.mark.parametrize("share", [0.05, 0.3])
def test_missing_cells_raise_no_false_alarms_in_fit_or_predict(make, share):
    new, rates = make(1500, 99), []
    for seed in range(4):
        rows = make(300, seed)
        whole, gappy = (
            NoveltyDetector(false_alarm_rate=0.05).fit(A)
            for A in (rows, with_gaps(rows, share, seed))
        )
        gaps = with_gaps(new, share, 7)
        rates.append([alarms(d, A) for d in (whole, gappy) for A in (new, gaps)])
    complete, *others = np.mean(rates, axis=0)
    assert max(others) < 1.25 * complete


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows, seed: with_gaps(rows, 0.3, seed),
        lambda rows, _: np.where(
            np.outer(np.arange(300) % 10, np.eye(20)[2]), np.nan, rows
        ),
    ],
    ids=["scattered", "a column that is seldom measured"],
)
def test_gaps_in_every_training_row_raise_no_false_alarms_on_complete_rows(spoil):
    new, rates = gaussian(1500, 20, 99), []
    for seed in range(8):
        rows = gaussian(300, 20, seed)
        detectors = (NoveltyDetector().fit(A) for A in (rows, spoil(rows, seed)))
        rates.append([alarms(detector, new) for detector in detectors])
    complete, gappy = np.mean(rates, axis=0)
    assert gappy < 1.25 * complete


def test_a_fault_is_found_and_named_in_the_cells_that_a_row_has():
    detector = NoveltyDetector().fit(with_gaps(correlated(400), 0.1))
    faults = with_gaps(correlated(200, 1), 0.2)
    faults[:, 4] = correlated(200, 1)[:, 4] + 5
    shares = detector.contributions(faults)
    assert alarms(detector, faults) == 1
    assert_array_equal(shares.argmax(axis=1), 4)
    assert_array_equal(shares[np.isnan(faults)], 0)
    assert_allclose(shares.sum(axis=1), 1)


def test_a_missing_cell_changes_no_other_row_in_any_form():
    gaps = with_gaps(NEW[:60], 0.1)
    scores, whole = CLEAN.score_samples(gaps), ~np.isnan(gaps).any(axis=1)
    assert_allclose(scores[whole], CLEAN.score_samples(NEW[:60])[whole])
    assert_allclose(scores, [CLEAN.score_samples([row])[0] for row in gaps])
    for form in (
        sparse.csr_array,
        np.ma.masked_invalid,
        lambda A: pd.DataFrame(A, dtype="Float64"),
    ):
        assert_allclose(CLEAN.score_samples(form(gaps)), scores)


def test_sparse_rows_may_have_missing_cells_in_fit():
    rows = with_gaps(X, 0.05)
    dense, stored = (NoveltyDetector().fit(A) for A in (rows, sparse.csr_array(rows)))
    ratios = stored.decision_function(2 * NEW) / dense.decision_function(2 * NEW)
    assert np.median(ratios) == pytest.approx(1, abs=0.1)
    assert alarms(stored, NEW) == alarms(dense, NEW)
    assert np.isnan(rows).any()


def test_an_empty_row_is_set_aside_by_fit_and_flagged_by_predict():
    rows = np.insert(X, 20, np.nan, axis=0)
    detector = screened(rows, "1 with nothing in them", screen=False)
    assert_array_equal(detector.excluded_, [20])
    assert detector.limit_ == CLEAN.limit_
    assert_array_equal(detector.predict(rows[19:22]), [1, -1, 1])
    assert_allclose(detector.contributions(rows[20:21]), 0.2)


def test_infinity_and_a_column_with_nothing_in_it_are_refused():
    rows = with_gaps(X, 0.1)
    rows[3, 1] = np.inf
    for call in CLEAN.predict, CLEAN.contributions, NoveltyDetector().fit:
        with pytest.raises(ValueError, match="infinity at row 3, column 1"):
            call(rows)
    rows[:, 1] = np.nan
    with pytest.raises(ValueError, match=r"nothing but missing values .* column 1"):
        NoveltyDetector().fit(rows)
