import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_progress.policies.curriculum import POLICIES, PROBING, Curriculum, Skills
from hf_progress.policies.schedule import hurried, round_sizes, schedule


@given(
    policy=st.sampled_from(POLICIES),
    budget=st.integers(1, 120),
    rounds=st.integers(1, 15),
    warmup=st.sampled_from([None, 0, 0.45, 0.99]),
    batch=st.integers(1, 40),
    spare_steps=st.integers(0, 30),
    clusters=st.sampled_from([1, 3, 40]),
)
def test_every_policy_buys_the_budget_once_and_trains_all_of_it(
    policy, budget, rounds, warmup, batch, spare_steps, clusters
):
    rng = np.random.default_rng(budget)
    skills = Skills(np.arange(130) % clusters, np.zeros(clusters, int), np.arange(130) >= 10, *rng.random((3, 130)))
    curriculum = Curriculum(skills, policy, budget, "loss", 0.5, seed=0)
    steps = -(-budget // batch) + spare_steps
    planned = schedule(round_sizes(budget, rounds, warmup), steps, batch, replay=policy not in PROBING)
    trained = []
    for round, (rows, length) in enumerate(zip(planned.rows, np.diff(planned.ends, prepend=0), strict=True)):
        curriculum.add(round, curriculum.choose(round, rows), np.zeros(0, int))
        trained += (plan := curriculum.plan(round, length * batch)).tolist()
        curriculum.observe(round, plan, *np.where(rng.random((2, len(plan))) < 0.2, np.nan, rng.random((2, len(plan)))))
        curriculum.measure()
    assert len(set(curriculum.history.rows)) == len(curriculum.history.rows) == budget
    assert curriculum.history.rows.min() >= 10
    assert len(trained) == steps * batch
    assert set(trained) == set(range(budget))


def test_the_papers_rounds_on_llava_665k():
    sizes = round_sizes(133_060, 11, 0.45)
    assert sizes[0] == 59_877
    assert set(sizes[1:]) == {7318, 7319}


def test_only_the_first_sight_of_a_row_counts_as_its_loss():
    curriculum = Curriculum(Skills(np.zeros(4, int), np.zeros(1, int), np.ones(4, bool)), "progress", 2, "loss", 0.5, 0)
    curriculum.add(0, np.array([3, 1]), np.zeros(0, int))
    curriculum.observe(0, np.array([1, 0, 1]), np.array([2.0, 4, 0.1]), np.array([1, 1, 0.0]))
    curriculum.observe(1, np.array([0]), np.array([0.2]), np.array([0.5]))
    assert curriculum.history.loss.tolist() == [4, 2]
    assert curriculum.history.last_error.tolist() == [0.5, 0]


@given(
    budget=st.integers(1, 300),
    rounds=st.integers(1, 15),
    batch=st.integers(1, 40),
    spare_steps=st.integers(0, 200),
    round=st.integers(0, 30),
)
def test_hurrying_keeps_the_past_and_the_last_step_and_leaves_room_for_every_row(
    budget, rounds, batch, spare_steps, round
):
    steps = -(-budget // batch) + spare_steps
    planned = schedule(round_sizes(budget, rounds, None), steps, batch, replay=True)
    ends = hurried(planned, round, batch)
    assert len(ends) == len(planned.ends) and ends[-1] == steps
    assert (ends[:round] == planned.ends[:round]).all() and (ends <= planned.ends).all() and (np.diff(ends) >= 0).all()
    if (np.diff(planned.ends) > 0).all():
        assert (np.diff(ends) > 0).all()  # each round is still measured before the next is bought
    waiting = 0
    for rows, length in zip(planned.rows, np.diff(ends, prepend=0), strict=True):
        waiting = max(waiting + rows - length * batch, 0)
    assert waiting == 0
    assert (hurried(planned._replace(ends=ends), round, batch) == ends).all()  # as after a pause


@given(seed=st.integers(0, 1000), budget=st.sampled_from([22, 110, 550]), error=st.sampled_from([0.05, 0.3]))
def test_a_model_that_learns_nothing_is_never_taken_to_memorise(seed, budget, error):
    skills = Skills(np.arange(1000) % 5, np.zeros(5, int), np.ones(1000, bool))
    wrong = (np.random.default_rng(seed).random(1000) < np.where(skills.clusters, error, 0.7)).astype(float)
    curriculum = Curriculum(skills, "progress", budget, "loss", 0.5, seed)
    for round in range(11):
        curriculum.add(round, curriculum.choose(round, budget // 11), np.zeros(0, int))
        plan = curriculum.plan(round, budget // 2)
        curriculum.observe(round, plan, *[wrong[curriculum.history.rows[plan]]] * 2)
        curriculum.measure()
        assert not curriculum.is_memorising()


@pytest.mark.parametrize(("signal", "scale"), [("loss", 1), ("loss", 100), ("accuracy", 1)])
def test_a_skill_that_stays_at_chance_gets_fewer_rows_than_one_being_learnt(signal, scale):
    """The second is never harder than the first, which is all that its error could show."""
    skills = Skills(np.arange(8000) % 2, np.arange(2), np.ones(8000, bool))
    curriculum = Curriculum(skills, "progress", 4000, signal, 0.5, seed=0)
    history = curriculum.history
    for round, falling in enumerate([0.95, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5, 0.45]):
        curriculum.add(round, rows := curriculum.choose(round, 500), np.zeros(0, int))
        error = np.where(skills.clusters[rows], falling, 0.75 if round else 0.95)
        curriculum.observe(round, np.flatnonzero(history.round == round), -scale * np.log(1 - error), error)
        curriculum.measure()
    stuck, learnt = history.cluster_progress[-1]
    assert abs(stuck) < 0.03 and learnt > 0.15
    assert skills.clusters[rows].mean() > 0.7


def test_replay_favours_a_cluster_with_errors_and_not_the_wrong_rows_within_it():
    rows = np.arange(400)
    curriculum = Curriculum(Skills(rows // 200, np.arange(2), rows >= 0), "progress", 400, "loss", 0.5, 0)
    curriculum.add(0, rows, np.zeros(0, int))
    wrong = (rows < 100).astype(float)
    for round in range(6):
        plan = curriculum.plan(round, 400)
        curriculum.observe(round, plan, wrong[plan], wrong[plan])
    missed, beside_those, *mastered = curriculum.history.passes.reshape(4, 100).mean(1)
    assert missed == pytest.approx(beside_those, rel=0.05)
    assert beside_those > 1.5 * max(mastered)


def repetitive_and_varied(copies=0, withheld=0):
    """500 distinct rows each. The varied cluster also has rows that are duplicates, or that cannot be bought."""
    coverage = np.repeat([0.1, 1, 0, 1], [500, 500, copies, withheld])
    rows = np.arange(len(coverage))
    return Skills((rows >= 500).astype(int), np.arange(2), rows < 1000 + copies, coverage)


@pytest.mark.parametrize("extra", [{}, {"copies": 4000}, {"withheld": 4000}])
@pytest.mark.parametrize(("budget", "share"), [(100, 0), (200, 0), (400, 125 / 400), (1000, 0.5)])
def test_coverage_shares_out_a_fifth_of_the_distinct_rows_and_size_the_rest_of_the_budget(budget, share, extra):
    clusters = Curriculum(repetitive_and_varied(**extra), "progress", budget, "loss", 0.5, 0).statistics(0)
    assert clusters.coverage == pytest.approx([share, 1 - share], abs=0.01)


def test_what_replaces_a_lost_row_keeps_to_a_ranking_at_any_budget():
    rows = np.arange(1000)
    curriculum = Curriculum(Skills(rows // 250, np.arange(4), rows >= 0, ranking=-rows), "ranking", 500, "loss", 0.5, 0)
    curriculum.add(0, rows[100:250], rows[:100])
    assert np.mean(curriculum.replace(0, rows[:100]) < 500) > 0.95


@given(budget=st.integers(1, 1200), rounds=st.integers(1, 8), errors=st.tuples(st.floats(0, 1), st.floats(0, 1)))
def test_the_default_buys_no_duplicate_while_a_distinct_row_is_left(budget, rounds, errors):
    skills = repetitive_and_varied(copies=1000)
    curriculum = Curriculum(skills, "progress", budget, "loss", 0.5, 0)
    for round, size in enumerate(round_sizes(budget, rounds, None)):
        curriculum.add(round, rows := curriculum.choose(round, size), np.zeros(0, int))
        error = np.array(errors)[skills.clusters[rows]]
        curriculum.observe(round, np.flatnonzero(curriculum.history.round == round), error, error)
        curriculum.measure()
    assert len(set(curriculum.history.rows)) == budget
    assert np.sum(curriculum.history.rows >= 1000) == max(budget - 1000, 0)
