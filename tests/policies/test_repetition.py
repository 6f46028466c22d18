import numpy as np
import pytest

from hf_progress.policies.curriculum import Curriculum, Skills

ROWS = np.arange(4000)
CLUSTERS = (ROWS >= 3000).astype(int)
# The first cluster has three quarters of the rows, and an eighth of the best 800.
COVERAGE = np.where((ROWS < 100) | (ROWS >= 3300), 1.0, 0.1)


def share_of_the_first(errors, coverage=COVERAGE, eligible=ROWS >= 0, rounds=10, rng=None):
    """With an `rng`, each row is right or wrong. Progress is left out, as noise would move it too."""
    curriculum = Curriculum(Skills(CLUSTERS, np.arange(2), eligible, coverage), "progress", 800, "loss", 1e6, seed=0)
    for round in range(rounds):
        curriculum.add(round, rows := curriculum.choose(round, 800 // rounds), np.zeros(0, int))
        error = np.array(errors)[CLUSTERS[rows]]
        error = (rng.random(len(rows)) < error).astype(float) if rng else error
        curriculum.observe(round, np.flatnonzero(curriculum.history.round == round), error, error)
        curriculum.measure()
    return np.mean(CLUSTERS[curriculum.history.rows] == 0)


def test_a_repetitive_cluster_keeps_the_share_of_its_size_until_the_model_finds_it_easier():
    assert share_of_the_first([0.6, 0.6]) == pytest.approx(0.75, abs=0.01)
    assert 0.2 < share_of_the_first([0.5, 0.6]) < 0.5
    assert share_of_the_first([0.3, 0.6]) < 0.125


@pytest.mark.parametrize("rounds", [10, 40])
@pytest.mark.parametrize("error", [0.3, 0.6])
def test_lucky_rounds_do_not_take_that_share_away(error, rounds):
    shares = [share_of_the_first([error] * 2, rounds=rounds, rng=np.random.default_rng(seed)) for seed in range(20)]
    assert np.median(shares) > 0.68


def test_a_real_difference_shows_through_the_noise():
    assert max(share_of_the_first([0.1, 0.6], rng=np.random.default_rng(seed)) for seed in range(20)) < 0.2


@pytest.mark.parametrize("rounds", [1, 10])
def test_duplicates_add_nothing_to_a_clusters_share(rounds):
    coverage = np.where(CLUSTERS, 1.0, 3000.0 * (ROWS == 0))
    assert share_of_the_first([0.6, 0.6], coverage, rounds=rounds) <= 1 / 800


@pytest.mark.parametrize("errors", [[0.6, 0.6], [0.6, 0.3]])
def test_rows_that_cannot_be_bought_add_nothing_either(errors):
    weights = np.add(errors, 0.01) ** 1.5
    share = share_of_the_first(errors, coverage=None, eligible=(ROWS < 1000) | (ROWS >= 3000))
    assert share == pytest.approx(weights[0] / weights.sum(), abs=0.05)


def test_rows_without_a_finite_error_leave_the_shares_by_size():
    assert share_of_the_first([np.nan, 0.6]) == pytest.approx(0.75, abs=0.01)
