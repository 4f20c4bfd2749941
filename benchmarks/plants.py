"""Hold `auto`'s verdicts against the truth, on logs of a family of simulated plants. Prints Markdown tables.

    python -m benchmarks.plants --out runs/plants --seeds 100 101 102

For each kind of plant and each seed it writes a log, runs `auto`, and also judges six retuned copies of the logging
controller. Every third plant gets a safety limit. A last seed gives logs in which nothing excites the loop. A log that
is already done is skipped, so several processes can share the work.
"""

import argparse
import json
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

import leadline
from tests.plants import KINDS, Plant

# The logging controller's gain and rate of resets are multiplied by the first two. The third is a feedforward.
RETUNED = [(0.5, 1, 0), (0.9, 1, 0), (2, 1, 0), (3, 1, 3), (1, 4, 0), (7, 1, 0)]
TRUE_RUNS, TRUE_STEPS, RUN_IN = list(range(10_000, 10_030)), 4_000, 500


def truth(plant: Plant, controller: object, horizon: int, highest: float | None) -> dict[str, float]:
    rows = plant.simulate(controller, RUN_IN + TRUE_STEPS, TRUE_RUNS)[RUN_IN:]
    return {"true": plant.rewards(rows).mean() * horizon, "rate": (rows[..., 0] > (highest or np.inf)).mean()}


def trial(plant: Plant, seed: int, limited: bool, folder: Path, minutes: float) -> dict:
    log, run = folder / "log.csv", folder / "run"
    rows = plant.write_log(log, seed=len(KINDS) * seed + KINDS.index(plant.kind))
    highest = round(float(np.quantile(rows[:, 0], 0.96)), 2) if limited else None
    options = plant.options | {"limit": [f"pv1 <= {highest}"] * limited}
    retuned = [plant.controller(*each) for each in RETUNED]
    with redirect_stdout(None):
        summary = leadline.auto(log, run, minutes, seed=seed, device="cpu", **options).summary
        others = leadline.evaluate(retuned, data=log, judge=run / "judge", **options)["members"]
    controllers = [leadline.load_policy(run, member).controller() for member in range(len(summary["members"]))]
    horizon = summary["logs"]["horizon"]
    members = [
        member | truth(plant, controller, horizon, highest)
        for member, controller in zip(summary["members"] + others, controllers + retuned, strict=True)
    ]
    logs = truth(plant, plant.controller(dither=plant.dither), horizon, highest)
    return {"plant": vars(plant), "logs": logs, "members": members, "selected": summary["selected"]} | {
        key: summary[key] for key in ("checks", "seconds")
    }


def summarise(trials: list[dict]) -> None:
    print("| Plant | Dead time | Dither | Limit | The pick | Its true cost, against the logs' |")
    print("|---" * 6 + "|")
    costs, less_safe = [], 0
    for each in trials:
        plant, picked = each["plant"], each["logs"] if each["selected"] is None else each["members"][each["selected"]]
        costs.append(picked["true"] / each["logs"]["true"])
        less_safe += picked["rate"] > each["logs"]["rate"]
        name, limited = plant["kind"] + ", never excited" * plant["steady"], "yes" * bool(each["members"][0]["limits"])
        cells = name, plant["dead_time"], plant["dither"], limited, picked.get("method", "none"), f"{costs[-1]:.0%}"
        print("| " + " | ".join(map(str, cells)) + " |")

    judged = [(member, each["logs"]["true"]) for each in trials for member in each["members"]]
    better = [member["true"] / logs for member, logs in judged if member["verdict"] == "better"]
    worse = [member["true"] / logs for member, logs in judged if member["verdict"] == "worse"]
    voted = [m for m, _ in judged if None not in m["interval"]]
    excited = [cost for cost, each in zip(costs, trials, strict=True) if not each["plant"]["steady"]]
    held = [m["interval"][0] <= m["true"] <= m["interval"][1] for m in voted]
    rates = [(m["limits"][0]["interval"], m["rate"]) for m in voted if m["limits"]]
    print(f"\n{len(trials)} logs and {len(judged)} verdicts.")
    print(f"Better: {len(better)}, of which {sum(cost > 1.02 for cost in better)} truly cost over 2% more.")
    print(f"Worse: {len(worse)}, of which {sum(cost < 0.98 for cost in worse)} truly cost over 2% less.")
    print(f"Intervals that hold the truth: {sum(held)} of {len(held)}. A judge that failed a check gave none.")
    print(f"The pick's cost: median {np.median(excited):.0%} of the logs' where excited; at most {max(costs):.0%}.")
    print(f"Rates of violation within their intervals: {sum(a <= x <= b for (a, b), x in rates)} of {len(rates)}.")
    print(f"Picks less safe than their logs: {less_safe}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="*", default=[100, 101, 102])
    parser.add_argument("--unexcited", type=int, nargs="*", default=[103], help="seeds of logs with a steady set point")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--minutes", type=float, default=10)
    args = parser.parse_args()
    for seed in [*args.seeds, *args.unexcited]:
        for kind in args.kinds:
            if not (folder := args.out / f"{kind}-{seed}").exists():
                folder.mkdir(parents=True)
                plant, limited = Plant.drawn(kind, seed, seed in args.seeds), (seed + KINDS.index(kind)) % 3 == 0
                (folder / "trial.json").write_text(
                    json.dumps(trial(plant, seed, limited, folder, args.minutes), default=float)
                )
    summarise([json.loads(path.read_text()) for path in sorted(args.out.glob("*/trial.json"))])


if __name__ == "__main__":
    main()
