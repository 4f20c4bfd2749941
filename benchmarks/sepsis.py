"""Solve ICU-Sepsis from its true model, and from sampled clinician episodes with and without pessimism.

    pip install icu-sepsis && python benchmarks/sepsis.py

The MDP is by Choudhary et al. 2024 (arXiv 2406.05646). Every value is exact: the chance that a patient survives.
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse

import leadline
from leadline.planners.tabular import FiniteMDP

SEEDS, ENDED = 5, 713  # States from this one on are endings.


def draw(probabilities, rng):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)


def episodes(tables, count, rng):
    patients, rows = np.arange(count), []
    states = rng.choice(len(tables["d_0"]), count, p=tables["d_0"])
    while len(patients):
        actions = draw(tables["expert_policy"][states], rng)
        following = draw(tables["tx_mat"][states, actions], rng)
        rows.append(np.c_[patients, states, actions, tables["r_mat"][states, actions, following], following >= ENDED])
        patients, states = patients[following < ENDED], following[following < ENDED]
    rows = np.concatenate(rows)
    return leadline.Dataset(*rows[np.argsort(rows[:, 0], kind="stable"), 1:].T, action_choices=range(25))


def main() -> None:
    tables = dict(np.load(next(Path(find_spec("icu_sepsis").origin).parent.rglob("dynamics.npz"))))
    states = len(tables["d_0"])
    going_on = sparse.csr_array((tables["tx_mat"] * (np.arange(states) < ENDED)).reshape(-1, states))
    true = FiniteMDP(going_on, (tables["tx_mat"] * tables["r_mat"]).sum(2), discount=1)

    def worth(policy):
        return tables["d_0"] @ true.evaluate(policy)

    solved = [f"{worth(solution.policy):.6f}" for solution in (true.value_iteration(), true.policy_iteration())]
    print(f"Clinicians {worth(tables['expert_policy']):.6f}; value and policy iteration {' and '.join(solved)}")
    print("| Episodes | No pessimism | Penalty | Halting |\n|---|---|---|---|")
    for count in (1_000, 3_000, 10_000, 30_000, 100_000):
        values = []
        for seed in range(SEEDS):
            model = FiniteMDP.counted(episodes(tables, count, np.random.default_rng(seed)), 1, states)
            forms = model, model.penalised(), model.halting()
            values.append([worth(form.policy_iteration().policy) for form in forms])
        cells = [
            f"{mean:.4f} ± {std:.4f}" for mean, std in zip(np.mean(values, 0), np.std(values, 0, ddof=1), strict=True)
        ]
        print(f"| {count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
