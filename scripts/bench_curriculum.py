"""Curriculum policies with the fast learner, at equal labels and equal steps. Stop it and run it again to continue.

    python scripts/bench_curriculum.py policies --passes 3 10
    python scripts/bench_curriculum.py signals budgets ablations single redrawn

A score is the mean over tasks of accuracy ÷ the full-data run's accuracy, in percent, with its standard error.
"""

import argparse
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from quality.head import BATCH, problem, task_scores, train_head
from quality.plots import draw
from quality.pools import SINGLE, cluster_columns, lines
from quality.siglip import match_scores
from quality.store import kept_result, mean_and_error, print_table

MIXED = ("mixed", "mixed-scrambled", "scenes", "scenes-scrambled")
RATES = {"scenes": 8e-3}  # the best of 1e-3, 3e-3 and 8e-3 for random choice on the tuning rows; elsewhere 3e-3

POLICIES: dict[str, dict[str, Any]] = {
    "**progress**": {},
    "progress without Δ": {"temperature": 1e6},
    "paper, by loss": {"policy": "paper"},
    "paper, by accuracy": {"policy": "paper", "signal": "accuracy"},
    "coverage": {"policy": "coverage"},
    "uniform": {"policy": "uniform"},
    "COINCIDE": {"ranking": "coincide"},
    "EL2N": {"ranking": "el2n"},
    "CLIP-Score": {"ranking": "siglip"},
    "random": {"policy": "random"},
    "random, twice the labels": {"policy": "random", "labels": 2},
    "random, twice the labels and steps": {"policy": "random", "labels": 2, "steps": 2},
}
SIGNALS = {name: POLICIES[name] for name in ("**progress**", "progress without Δ", "coverage", "uniform")}
ABLATIONS: dict[str, dict[str, Any]] = {
    "paper": {"policy": "paper"},
    **{name: {"policy": name} for name in ("easiest", "medium", "hardest")},
    **{f"paper, τ = {value}": {"policy": "paper", "temperature": value} for value in (0.1, 2)},
    **{f"paper, warm-up {value}": {"policy": "paper", "warmup": value} for value in (0.15, 0.75)},
}


def _rate(pool: str) -> float:
    return RATES.get(pool.removesuffix("-scrambled"), 3e-3)


@cache
def _ranking(pool: str, name: str) -> tuple[np.ndarray, float]:
    """Highest first, and the seconds that it took. EL2N and CLIP-Score need every answer."""
    if name == "siglip":
        texts = [f"{question} {answer}" for _, question, answer, _ in lines(pool, "train")]
        return match_scores(pool.removesuffix("-scrambled"), texts)
    columns, seconds = cluster_columns(pool)
    if name == "coincide":
        return -columns["warmup_order"].astype(float), seconds
    size = problem(pool)["size"]
    model, seconds = train_head(pool, {"policy": "random", "budget": 1}, -(-size // BATCH), 0, _rate(pool))
    truth = torch.from_numpy(problem(pool)["answers"][:size])
    with torch.no_grad():
        chances = model(torch.arange(size), truth)["logits"].softmax(1)
    chances[torch.arange(size), truth] -= 1
    return chances.norm(dim=1).numpy(), seconds


def run(pool: str, arm: dict[str, Any], budget: float, passes: int, seed: int, tuning: bool) -> dict[str, Any]:
    def compute() -> dict[str, Any]:
        config = {name: value for name, value in arm.items() if name not in ("ranking", "labels", "steps")}
        config["budget"] = budget * arm.get("labels", 1)
        steps = int(np.ceil(passes * arm.get("steps", 1) * budget * problem(pool)["size"] / BATCH))
        ranking, before = None, 0.0 if arm.get("policy") == "random" else cluster_columns(pool)[1]
        if "ranking" in arm:
            ranking, before = _ranking(pool, arm["ranking"])
            config |= {"policy": "ranking", "score_column": "ranking"}
        model, seconds = train_head(pool, config, steps, seed, _rate(pool), ranking)
        return {"tasks": task_scores(pool, model, tuning), "seconds": seconds, "before": before}

    return kept_result(
        {"head": pool, **arm, "budget": budget, "passes": passes, "seed": seed, "tuning": tuning}, compute
    )


def scores(pool: str, arm: dict[str, Any], budget: float, passes: int, args: argparse.Namespace) -> list[float]:
    full = [run(pool, {"policy": "random"}, 1, passes, seed, args.tuning)["tasks"] for seed in args.seeds[:2]]
    runs = (run(pool, arm, budget, passes, seed, args.tuning)["tasks"] for seed in args.seeds)
    return [100 * np.mean([tasks[task] / np.mean([one[task] for one in full]) for task in tasks]) for tasks in runs]


def _seconds(arm: dict[str, Any], budget: float, passes: int, args: argparse.Namespace) -> str:
    runs = [run("mixed", arm, budget, passes, seed, args.tuning) for seed in args.seeds[:2]]
    return f"{runs[0]['before']:.0f} + {np.mean([one['seconds'] for one in runs]):.1f}"


def by_pool(arms: dict[str, Any], pools: tuple[str, ...], passes: int, args: argparse.Namespace) -> None:
    cells = [
        [
            name,
            *(mean_and_error(scores(pool, arm, 0.2, passes, args)) for pool in pools),
            _seconds(arm, 0.2, passes, args),
        ]
        for name, arm in arms.items()
    ]
    full = [
        "all the labels, five times the steps",
        *["100"] * len(pools),
        _seconds({"policy": "random"}, 1, passes, args),
    ]
    print_table([f"20% of the labels, {passes} passes", *pools, "seconds on mixed"], [*cells, full])


def by_budget(passes: int, args: argparse.Namespace) -> None:
    arms = {name: arm for name, arm in POLICIES.items() if "labels" not in arm and "temperature" not in arm}
    found = {name: [scores("mixed", arm, b, passes, args) for b in args.budgets] for name, arm in arms.items()}
    cells = [[name, *map(mean_and_error, values)] for name, values in found.items()]
    print_table([f"mixed, {passes} passes", *(f"{budget:.0%}" for budget in args.budgets)], cells)
    percent, root = [100 * budget for budget in args.budgets], len(args.seeds) ** 0.5
    curves = {name: (percent, np.mean(v, 1), np.std(v, 1, ddof=1) / root) for name, v in found.items()}
    draw(f"budgets-{passes}", [("labels, % of the mixed pool", "% of the full-data score", curves)])


def single(pools: tuple[str, ...], passes: int, args: argparse.Namespace) -> None:
    """A name with `{}` in it is drawn anew for each seed."""

    def gain(pool: str, budget: float) -> str:
        differences = []
        for name, seeds in groupby(args.seeds, pool.format):
            own = argparse.Namespace(seeds=list(seeds), tuning=args.tuning)
            differences += list(
                np.subtract(*(scores(name, a, budget, passes, own) for a in ({}, {"policy": "random"})))
            )
        return mean_and_error(differences)

    cells = [[pool.removesuffix("@{}"), *(gain(pool, budget) for budget in args.budgets)] for pool in pools]
    print_table([f"progress minus random, {passes} passes", *(f"{budget:.0%}" for budget in args.budgets)], cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "tables", nargs="+", choices=["policies", "signals", "budgets", "ablations", "single", "redrawn"]
    )
    parser.add_argument("--passes", nargs="+", type=int, default=[3])
    parser.add_argument("--budgets", nargs="+", type=float, default=[0.05, 0.1, 0.2, 0.4])
    parser.add_argument("--pools", nargs="+", choices=MIXED, default=MIXED)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tuning", action="store_true", help="other seeds, and the other half of the held-out rows")
    parser.add_argument("--no_siglip", action="store_true", help="leave out CLIP-Score, which is slow without bfloat16")
    args = parser.parse_args()
    if args.no_siglip:
        del POLICIES["CLIP-Score"]
    args.seeds = [seed + 100 * args.tuning for seed in range(args.seeds)]
    tables = {
        "policies": lambda passes: by_pool(POLICIES, tuple(args.pools), passes, args),
        "signals": lambda passes: by_pool(SIGNALS, tuple(args.pools), passes, args),
        "ablations": lambda passes: by_pool(ABLATIONS, ("mixed",), passes, args),
        "budgets": lambda passes: by_budget(passes, args),
        "single": lambda passes: single(SINGLE, passes, args),
        "redrawn": lambda passes: single(("nlvr@{}",), passes, args),
    }
    for table in args.tables:
        for passes in args.passes:
            tables[table](passes)


if __name__ == "__main__":
    main()
