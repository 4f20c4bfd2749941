"""One page about one run or many: verdicts, a comparison over seeds, learning curves and the model's figures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from leadline.console import figure
from leadline.evaluation.labels import by_label, shown_member
from leadline.evaluation.statistics import CONFIDENCE, Interval, bootstrapped, interquartile_mean
from leadline.plots import BLUE, ORANGE, sheet, short
from leadline.reports.decision_text import check_table, conduct_table, gain_line, loop_lines
from leadline.reports.page import as_png, render
from leadline.reports.records import RunView
from leadline.reports.verdict_text import Cells, estimator_table, logs_line, name_of, verdict_table

CURVES = {
    "simulator/return": "Return in the simulator",
    "value/believed": "What the critic believes",
    "uncertainty/rollouts": "Uncertainty along rollouts",
    "policy/reward": "Scaled reward along the gradient's rollouts",
    "imagined/reward": "Imagined reward per step",
    "loss/cloning": "Cloning error",
    "encoder/frames": "Share of held-out frames that the latents miss",
    "holdout/error": "The ensemble's held-out error",
}
CAPTIONS = {
    "decision/1_old_and_new": "The logs' median episode, replayed with the same goals and disturbances. The band is "
    "the range of the judge's members.",
    "decision/2_step_responses": "Hold these against what you know of the plant: if a sign, a gain or a delay is "
    "wrong, so is the verdict. Other actions go on as logged. The band is the range of the judge's members.",
    "decision/3_thin_places": "Blue is how often the logs were there, and orange is the new policy in the episode "
    "above. Orange on white rests on the model's form, and not on any logged row.",
    "trust/0_imagined_frames": "Held-out episodes, imagined from their first row with the logged actions. Under each "
    "step is its uncertainty, where 1 is typical and orange is unknown. The blur is the drawing's, and does no harm.",
    "trust/1_calibration": "Blue dots should lie in the band, and blue curves near the diagonal.",
    "trust/2_uncertainty_against_error": "Each dot is a held-out row. A useful measure rises with the error. AUROC is "
    "how well it tells random actions from logged ones.",
    "trust/3_rollouts": "Rollouts should end well before the model's error nears that of guessing no change.",
    "trust/4_known_regions": "Blue is known and red unknown. Other columns are those of the nearest logged rows.",
    "trust/5_visits": "Orange is where rollouts of the policy went, late in training. It should stay in the blue.",
}
MOST_LINES = 10


class Comparison(NamedTuple):
    headings: list[str]
    rows: list[tuple[str, ...]]
    png: bytes
    caption: str


def report_page(runs: Sequence[RunView]) -> str:
    trained = [run for run in runs if run.record.method != "auto"]
    wording = logs_line, name_of, verdict_table, estimator_table, measure_table, coverage_table
    decision = shown_member, gain_line, conduct_table, check_table, loop_lines
    return render(
        "report.html.jinja",
        contests=[run for run in runs if run.record.method == "auto"],
        trained=trained,
        comparison=comparison(trained),
        curves=list(learning_curves(trained)),
        captions=CAPTIONS,
        **{function.__name__: function for function in (*wording, *decision)},
    )


def comparison(runs: Sequence[RunView]) -> Comparison | None:
    groups: list[tuple[str, str, list[Mapping[str, Any]]]] = [
        (run.label(label), run.summary["env"], [each for each in members if each["return"] is not None])
        for run in runs
        if run.summary.get("env")
        for label, members in by_label(run.summary["members"]).items()
    ]
    if not (groups := [group for group in groups if group[2]]):
        return None
    key = "score" if all(member["score"] is not None for *_, members in groups for member in members) else "return"
    values = [[member[key] for member in members] for *_, members in groups]
    summaries = [(bootstrapped(each), bootstrapped(each, interquartile_mean)) for each in values]
    rows = [(name, env, str(len(seeds)), *map(_shown, both)) for (name, env, seeds), both in zip(groups, summaries)]  # noqa: B905
    headings = ["policy", "environment", "seeds", f"mean {key}", "interquartile mean"]

    with sheet(f"Final {key} over seeds", 1, height=1.2 + 0.35 * min(len(groups), 60), left=3.6) as drawn:
        (panel,) = drawn.panels
        for row, (seeds, both) in enumerate(zip(values, summaries, strict=True)):
            panel.plot(seeds, [row] * len(seeds), "k|", label="seeds")
            for found, offset, colour, name in zip(both, (-0.2, 0.2), (BLUE, ORANGE), ("mean", "IQM"), strict=True):
                panel.plot(found.value, row + offset, "o", color=colour, markersize=4, label=name)
                panel.plot(found[1:], [row + offset] * 2, color=colour)
        panel.set_yticks(range(len(groups)), [short(name, 52) for name, *_ in groups])
        panel.set(xlabel=key, ylim=(len(groups) - 0.4, -0.6))
        panel.legend(handles=[panel.lines[i] for i in (0, 1, 3)], loc="lower right", bbox_to_anchor=(1, 1), ncols=3)
    caption = f"Intervals are {CONFIDENCE:.0%} bootstraps over seeds, and too narrow with fewer than about five."
    if any(run.summary.get("shared_ensemble") for run in runs):
        caption += " A run's seeds share one ensemble, so their spread leaves out the model's own variance."
    return Comparison(headings, rows, as_png(drawn.picture), caption)


def _shown(found: Interval) -> str:
    return figure(found.value) + f" ({figure(found.low)} to {figure(found.high)})" * bool(np.isfinite(found.low))


def learning_curves(runs: Sequence[RunView]) -> Iterator[bytes]:
    lines = {
        tag: {run.label(label): seeds for run in runs for label, seeds in run.curves(tag).items()} for tag in CURVES
    }
    names = list(dict.fromkeys(name for each in lines.values() for name in each))
    for first in range(0, len(names), MOST_LINES):
        shown = names[first : first + MOST_LINES]
        tags = [tag for tag in CURVES if lines[tag].keys() & set(shown)]
        columns = 2 if len(tags) == 3 else 3
        with sheet("Learning curves", len(tags) + 1, columns, height=2.8) as drawn:
            *panels, key = drawn.panels
            for panel, tag in zip(panels, tags, strict=True):
                panel.set(title=CURVES[tag], xlabel="updates")
                panel.locator_params(nbins=5)
                for index, name in enumerate(shown):
                    for seed in lines[tag].get(name, []):
                        panel.plot(*seed, color=f"C{index}", linewidth=1, marker="." if seed.shape[1] < 15 else "")
            handles = [key.plot([], [], color=f"C{index}")[0] for index in range(len(shown))]
            key.legend(handles, [f" {short(name, 44)}" for name in shown], loc="upper left", bbox_to_anchor=(-0.2, 1))
            key.set_axis_off()
        yield as_png(drawn.picture)


def measure_table(held_out: Mapping[str, Any]) -> Cells:
    rows = [[name, f"{x:.2f}", f"{held_out['auroc'][name]:.2f}"] for name, x in held_out["rank_correlation"].items()]
    return ["measure", "rank correlation with error", "AUROC against random actions"], rows


def coverage_table(held_out: Mapping[str, Any]) -> Cells:
    rows = [[name, f"{held_out['coverage_before'][name]:.0%}", f"{x:.0%}"] for name, x in held_out["coverage"].items()]
    return ["column", "as trained", "recalibrated"], rows
