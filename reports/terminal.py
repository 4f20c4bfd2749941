"""The closing tables of the commands."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from shlex import quote
from typing import Any

from leadline.console import figure, show, show_table
from leadline.evaluation.labels import by_label, label_of, shown_member
from leadline.reports.decision_text import conduct_table, gain_line, loop_lines
from leadline.reports.verdict_text import estimator_table, logs_line, name_of, verdict_table

Results = Sequence[Mapping[str, Any]]


def show_run(path: Path, summary: Mapping[str, Any]) -> None:
    if summary["method"] == "auto":
        show_verdicts(summary)
        show(summary["conclusion"])
        return show(f"It took {summary['seconds']:,.0f} s. The report is {path / 'report.html'}.")
    if summary["method"] == "dynamics":
        if plant := summary.get("plant"):
            show_plant(plant)
        elif summary["members"]:
            show_ensemble(summary["members"])
        if held_out := summary.get("held_out"):
            show(describe_held_out(held_out))
    else:
        show_policies(summary["members"])
        for member in summary["members"]:
            show_loops(member)
        if summary["shared_ensemble"] and len({member["seed"] for member in summary["members"]}) > 1:
            show("The seeds share one ensemble, so their spread leaves out the model's own variance.")
        if count := sum(member["overestimated"] for member in summary["members"]):
            show(f"{count} of the critics ended by believing more than the rewards allow. Distrust their policies.")
        if summary["env"] is None:
            show("No returns were measured, because there was no --env.")
    if not summary["steps"]:
        return show(f"It took {summary['seconds']:,.0f} s.")
    rate = f"{summary['updates_per_second']:,.0f} member-updates a second"
    show(f"{summary['steps']:,} updates in {summary['seconds']:,.0f} s ({rate}; {summary['runtime']}).")
    show(f"To see the curves: tensorboard --logdir {quote(str(path))}")


def show_ensemble(members: Results) -> None:
    rows = [
        [
            *(str(index), f"{member['steps']:,}", figure(member["holdout_error"])),
            figure(member["holdout_log_likelihood"]),
            ", ".join(note for note in ("elite", "diverged") if member[note]),
        ]
        for index, member in enumerate(members)
    ]
    show_table(["member", "updates", "held-out error", "log-likelihood", ""], rows)


def describe_held_out(found: Mapping[str, Any]) -> str:
    coverage = list(found["coverage"].values()) or [1]
    return (
        f"On {found['rows']:,} held-out rows, 90% intervals cover {min(coverage):.0%} to {max(coverage):.0%}, and "
        f"uncertainty has a rank correlation of {found['rank_correlation']['total']:.2f} with error. Rollouts beat "
        f"guessing no change for {found['steps_better_than_no_change']} of the {found['steps_checked']} steps checked."
    )


def show_policies(members: Results, extra_rows: Iterable[Sequence[str]] = ()) -> None:
    """One row for each method and setting: the final policies' mean and standard deviation over seeds."""
    rows = []
    for label, group in by_label(members).items():
        lost = sum(member["diverged"] for member in group)
        seeds = f"{len(group) - lost} ({lost} more diverged)" if lost else str(len(group))
        rows.append([label, seeds, *(spread([member[key] for member in group]) for key in ("return", "score"))])
    show_table(["policy", "seeds", "return", "score"], [*rows, *extra_rows])


def show_verdicts(judged: Mapping[str, Any]) -> None:
    """Every estimator is shown for one member: the pick, or else the one that looks best."""
    members, selected = judged["members"], judged.get("selected")
    show(logs_line(judged["logs"]))
    show_table(*verdict_table(members, selected))
    shown = shown_member(members, selected)
    show(gain_line(members[shown], judged["logs"]))
    if judged.get("plant") or members[shown].get("limits"):
        show_table(*conduct_table(members[shown], judged["logs"]))
    show(f"Every estimator, for {name_of(shown, members[shown])}")
    show_table(*estimator_table(members[shown]))
    for reason in dict.fromkeys(member["reason"] for member in members):
        whose = [index for index, member in enumerate(members) if member["reason"] == reason]
        show(f"{members[whose[0]]['verdict'].capitalize()} ({', '.join(map(str, whose))}): {reason}")
    for check in judged.get("checks", []):
        show(
            f"The judge {'passed' if check['passed'] else 'FAILED'} its check that {check['name']}. {check['finding']}"
        )
    for member in members:
        show_loops(member, judged.get("plant", {}).get("period"))
    for note in judged["notes"]:
        show(note)


def show_loops(member: Mapping[str, Any], period: float | None = None) -> None:
    for line in loop_lines(member, period):
        show(f"{label_of(member)}: {line}")


def show_plant(plant: Mapping[str, Any]) -> None:
    hidden = f" It takes {', '.join(plant['goals'])} to act only through the controller." if plant["goals"] else ""
    show(f"The model looks back {plant['history']} rows.{hidden}")
    for check in plant["checks"]:
        show(f"{'Passed' if check['passed'] else 'FAILED'}: {check['name']}. {check['finding']}")


def show_shadow(found: Mapping[str, Any]) -> None:
    if model := found["model"]:
        show("The model still predicts these logs." if model["holds"] else "The model NO LONGER predicts these logs.")
        show(f"Its 90% intervals cover {min(model['coverage'].values(), default=1):.0%} of the next rows, at worst.")
        if model["steps"]:
            errors = (
                f"{model['error']:.2g} standard deviations, against {model['error_before']:.2g} when it was trained"
            )
            show(f"After {model['steps']} steps its error is {errors}.")
    show(
        f"Of {found['rows']:,} rows, {found['outside_data']:.1%} are outside the policy's data. In "
        f"{found['hand_back']:.1%} a reading is out of its logged range, and the policy would have handed back."
    )
    keys = ("mean", "typical", "largest")
    rows = [[each["action"], f"{each['same']:.0%}", *(figure(each[key]) for key in keys)] for each in found["actions"]]
    show_table(["action", "as logged", "mean difference", "typical size", "largest"], rows)


def spread(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return figure(known[0] if known else None)
    return f"{figure(statistics.fmean(known))} ± {figure(float(f'{statistics.stdev(known):.2g}'))}"
