import tracemalloc
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_progress.policies import filtering, mix, traversal
from hf_progress.policies.calibration import chance_clean, noise_bounds
from hf_progress.policies.filtering import Filter
from hf_progress.policies.traversal import Traversal


def p_values(noise, skill, count=1500, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=count) - skill * (np.arange(count) >= noise * count)
    return np.clip([NormalDist().cdf(score) for score in scores], 1e-3, 1 - 1e-3)


def new_filter(size, policy, broken=()):
    return Filter(np.isin(np.arange(size), broken), Traversal(size, None, 0), policy, 0.3, 0)


@pytest.mark.parametrize("noise", [0, 0.1, 0.4, 0.7])
def test_the_noise_share_is_found_once_the_model_has_learnt(noise):
    least, most = noise_bounds(p_values(noise, skill=2.5))
    assert noise - 0.06 <= least <= most <= noise + 0.06


@pytest.mark.parametrize("skill", [0, 0.3, 0.6, 1, 1.5])
def test_a_weak_model_does_not_make_a_clean_pool_look_noisy(skill):
    assert np.median([noise_bounds(p_values(0, skill, seed=seed))[0] for seed in range(5)]) <= 0.02


def test_no_noise_means_equal_weights():
    assert set(chance_clean(np.linspace(0, 1, 9), 0)) == set(chance_clean(np.linspace(0, 1, 9), np.nan)) == {1}


@given(st.integers(1, 300), st.sampled_from([7, 64, 1000]), st.booleans(), st.integers(1, 400))
def test_each_pass_meets_every_row_once_however_it_is_cut(rows, window, sharded, cut):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(traversal, "WINDOW", window)
        walk = Traversal(rows, np.arange(0, rows, 13) if sharded else None, seed=rows)
        cut = min(cut, 2 * rows)
        met = np.concatenate([*walk.windows(0, cut), *walk.windows(cut, 2 * rows)])
    assert (np.sort(met.reshape(2, rows)) == np.arange(rows)).all()


def test_shards_are_read_one_after_another_in_a_shuffled_order(monkeypatch):
    monkeypatch.setattr(traversal, "WINDOW", 20)
    shards = [set(rows // 10) for rows in Traversal(200, np.arange(0, 200, 10), seed=0).windows(0, 200)]
    assert all(len(touched) == 2 for touched in shards)
    assert [min(touched) for touched in shards] != sorted(min(touched) for touched in shards)


@pytest.mark.parametrize(("policy", "top", "rest"), [("paper", 2, 1), ("hard", 1, 0), ("none", 1, 1)])
def test_the_top_pairs_are_drawn_as_the_policy_says(policy, top, rest):
    pairs, cosines = new_filter(1001, policy, broken=[1000]), np.linspace(-0.5, 0.9, 1000)
    pairs.observe(np.arange(1000), cosines, np.full(1000, 0.5))
    pairs.update()
    copies = np.bincount(pairs.plan(1, 0, 30 * 1001), minlength=1001)
    scale = 30 * 1001 / (300 * top + 700 * rest)
    assert [copies[700:1000].mean(), copies[:700].mean()] == pytest.approx([top * scale, rest * scale], rel=0.01)
    assert copies[1000] == 0
    assert pairs.kept().sum() == (1000 if policy == "none" else 300)


def test_it_does_not_matter_when_sightings_are_handed_over():
    rng = np.random.default_rng(0)
    sightings = rng.integers(20, size=200), rng.random(200), rng.uniform(0.01, 0.99, 200)
    whole, parts = new_filter(20, "calibrated"), new_filter(20, "calibrated")
    whole.observe(*sightings)
    for part in np.array_split(np.arange(200), 7):
        parts.observe(*(values[part] for values in sightings))
    assert whole.pairs.evidence.tobytes() == parts.pairs.evidence.tobytes()


def test_held_out_pairs_are_not_trained_until_they_are_released():
    pairs = new_filter(1000, "calibrated")
    pairs.hold_out()
    held = pairs.held_out()
    assert len(held) and not np.isin(held, pairs.plan(0, 0, 3000)).any()
    pairs.release_if_due(8, 16)  # no estimate yet
    assert len(pairs.held_out()) == len(held)
    pairs.release_if_due(15, 16)
    assert np.isin(held, pairs.plan(15, 0, 1000)).all()


def test_remixing_takes_at_most_16_bytes_a_pair(monkeypatch):
    size = 1_500_000
    monkeypatch.setattr(mix, "BLOCK", 1 << 14)
    monkeypatch.setattr(traversal, "WINDOW", 1 << 14)
    tracemalloc.start()
    pairs = filtering.Filter(np.zeros(size, bool), Traversal(size, None, 0), "paper", 0.3, 0)
    pairs.pairs.score[::2], pairs.pairs.score[1::2] = 0.25, 0.5
    pairs.update()
    assert len(pairs.plan(1, 0, size)) == size
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 16 * size


def test_a_pair_that_scores_well_only_after_much_training_ranks_below_one_that_did_so_at_once():
    pairs = new_filter(2, "calibrated")
    for _ in range(6):
        pairs.observe(np.array([0]), np.ones(1), np.array([0.01]))
    pairs.observe(np.array([1]), np.ones(1), np.array([0.02]))
    assert pairs.pairs.evidence[0] < pairs.pairs.evidence[1]


@pytest.mark.parametrize(("passes", "odds"), [(0, 1), (2, 20**0.5), (4, 20), (40, 20)])
def test_a_doubtful_pair_is_drawn_less_with_each_pass_and_a_broken_one_never(passes, odds):
    pairs = new_filter(3000, "calibrated", broken=range(2000, 3000))
    pairs.pairs.weight[:2000] = np.repeat([1.02, 0.52], 1000)
    sure, doubtful, broken = np.bincount(pairs.plan(1, passes * 3000, (passes + 20) * 3000) // 1000, minlength=3)
    assert doubtful / sure == pytest.approx((1 / (1 + odds) + 0.02) / 1.02, rel=0.1)
    assert broken == 0


def test_a_held_out_pair_is_not_taken_to_be_memorised():
    pairs = new_filter(1000, "calibrated")
    pairs.hold_out()
    held = pairs.held_out()[:1]
    other = np.setdiff1d(np.arange(1000), pairs.held_out())[:1]
    for _ in range(8):
        pairs.observe(held, np.ones(1), np.array([0.1]))
    pairs.observe(other, np.ones(1), np.array([0.1]))
    pairs.release_if_due(15, 16)
    pairs.observe(np.append(held, other), np.ones(2), np.full(2, 0.1))
    assert pairs.pairs.evidence[held] == pairs.pairs.evidence[other]
