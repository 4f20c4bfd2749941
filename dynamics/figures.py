"""The figures that show where a model can be trusted. Each function gives one picture."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from leadline.data.episodes import evenly
from leadline.data.schema import Array
from leadline.dynamics.atlas import Map, atlas
from leadline.dynamics.diagnostics import LEVELS, Diagnosis
from leadline.dynamics.fitting import MOST_CHECKED, Fitting
from leadline.dynamics.trained import COVERAGE, Dynamics
from leadline.engine.board import Board
from leadline.plots import BLUE, GREY, ORANGE, sheet, short

MOST_NAMED, MOST_FANS = 24, 5


def diagnose(dynamics: Dynamics, job: Fitting, figures: bool = True, step: int = 0) -> dict[str, Any]:
    """Calibrate a model on the job's holdout, log its figures at `step`, and return entries for the run's summary."""
    held_out = job.split[1]
    dynamics.calibrate(job.data, evenly(held_out, MOST_CHECKED))
    diagnosis = Diagnosis(dynamics, job.data, held_out, MOST_CHECKED)
    dynamics.recalibrate(diagnosis.deviations)
    if figures:
        with closing(Board(job.folder.path / "events", ["held-out"], 0)) as board:
            board.images(held_out_figures(diagnosis), step)
    return {"held_out": diagnosis.summary}


def held_out_figures(diagnosis: Diagnosis) -> dict[str, Array]:
    """By TensorBoard tag."""
    dynamics, threshold = diagnosis.dynamics, diagnosis.dynamics.threshold("disagreement")
    figures = {
        "trust/1_calibration": calibration(diagnosis),
        "trust/2_uncertainty_against_error": tracking(diagnosis),
        "trust/3_rollouts": rollouts(diagnosis),
    }
    if dynamics.mappable:
        maps = atlas(dynamics, diagnosis.data, "disagreement")
        figures["trust/4_known_regions"] = regions(maps, "disagreement", threshold)
    return figures


def calibration(diagnosis: Diagnosis) -> Array:
    before, after = (np.array(list(diagnosis.summary[key].values())) for key in ("coverage_before", "coverage"))
    worst = np.sort(np.argsort(-np.abs(after - COVERAGE))[:MOST_NAMED])
    with sheet("Is the model calibrated?", 2, height=4.2, left=2.4) as drawn:
        by_name, curves = drawn.panels
        stages = [
            ("as trained", GREY, diagnosis.deviations, before),
            ("recalibrated", BLUE, diagnosis.recalibrated, after),
        ]
        for label, colour, deviations, coverage in stages:
            by_name.plot(coverage[worst], np.arange(len(worst)), "o", color=colour, markersize=4, label=label)
            curves.plot(
                LEVELS, diagnosis.coverage(deviations, LEVELS)[:, worst], color=colour, alpha=0.4, linewidth=0.8
            )
        by_name.axvspan(COVERAGE - 0.05, COVERAGE + 0.05, color=BLUE, alpha=0.1, linewidth=0)
        by_name.set_yticks(range(len(worst)), [short(diagnosis.names[index]) for index in worst])
        by_name.set(title=f"Held-out outcomes within the {COVERAGE:.0%} interval", xlabel="share", xlim=(None, 1.01))
        by_name.invert_yaxis()
        curves.plot([0, 1], [0, 1], "k--", linewidth=1)
        curves.legend(handles=by_name.lines, loc="lower right")
        curves.set(title="Reliability: a line for each column", xlabel="stated coverage", ylabel="held-out coverage")
    return drawn.picture


def tracking(diagnosis: Diagnosis) -> Array:
    summary, shown = diagnosis.summary, evenly(np.arange(len(diagnosis.rows)), 1000)
    with sheet("Does uncertainty track error?", len(diagnosis.logged), height=2.7) as drawn:
        for panel, (name, values) in zip(drawn.panels, diagnosis.logged.items(), strict=True):
            x, y = np.log10(values.clip(min=1e-6)), np.log10(diagnosis.errors.clip(min=1e-6))
            panel.plot(x[shown], y[shown], ".", color=BLUE, markersize=2, alpha=0.5)
            low, high = np.log10(np.quantile(diagnosis.random[name], [0.1, 0.9]).clip(min=1e-6))
            panel.axvspan(low, high, color=ORANGE, alpha=0.15, linewidth=0, label="80% of random actions")
            figures = summary["rank_correlation"][name], summary["auroc"][name]
            panel.set_title("{}: correlation {:.2f}, AUROC {:.2f}".format(name, *figures), size=9)
            for axis in (panel.xaxis, panel.yaxis):  # A real log axis has many more ticks to draw.
                axis.set_major_formatter(lambda power, _: f"{10**power:.2g}")
            panel.locator_params(nbins=4)
            panel.set(xlabel="uncertainty (1 is typical)", ylabel="error, in spreads")
        drawn.panels[0].legend(loc="upper left")
    return drawn.picture


def rollouts(diagnosis: Diagnosis) -> Array:
    """Fans are drawn for observations from the best predicted to the worst."""
    horizon, (real, imagined) = diagnosis.horizon, diagnosis.fan
    gaps = np.abs(np.median(imagined, 1) - real).mean(0) * diagnosis.dynamics.inputs.gain[: real.shape[1]]
    columns = evenly(np.array([column for column in np.argsort(gaps) if diagnosis.varies[column]], int), MOST_FANS)
    with sheet("How far can it be rolled out?", 1 + len(columns), height=2.7) as drawn:
        errors, *fans = drawn.panels
        steps = np.arange(len(real))
        errors.plot(steps[1:], horizon.model, ".-", color=BLUE, markersize=3, label="the model")
        errors.plot(steps[1:], horizon.no_change, ".-", color=GREY, markersize=3, label="guessing no change")
        errors.set(title="Median error, replaying logged actions", xlabel="steps", ylabel="spreads", ylim=(0, None))
        errors.legend()
        for panel, column in zip(fans, columns, strict=True):
            low, middle, high = np.quantile(imagined[..., column], [0.05, 0.5, 0.95], axis=1)
            panel.fill_between(steps, low, high, color=BLUE, alpha=0.25, linewidth=0, label="90% of imagined")
            panel.plot(steps, middle, color=BLUE, linewidth=1)
            panel.plot(steps, real[:, column], "k", linewidth=1.2, label="real")
            panel.set(title=short(diagnosis.data.schema.observations[column]), xlabel="steps")
        for panel in fans[:1]:
            panel.legend()
    return drawn.picture


def regions(maps: Sequence[Map], measure: str, threshold: float, visits: Array | None = None) -> Array:
    """`threshold` is a multiple of the held-out mean. `visits` are rows of features and encoded actions."""
    title = "Where is the model unknown?" if visits is None else "Where does the policy go?"
    with sheet(title, len(maps), height=4.2) as drawn:
        for panel, each in zip(drawn.panels, maps, strict=True):
            x, y = np.moveaxis(each.grid, -1, 0)
            level = np.log2(np.nan_to_num(each.uncertainty / max(threshold, 1e-12), nan=8).clip(1 / 32, 8))
            shading = panel.contourf(x, y, level, np.linspace(-5.001, 3.001, 17), cmap="RdBu_r", vmin=-6, vmax=6)
            panel.contour(x, y, level, [0], colors="#8b0000", linewidths=1.5)
            panel.plot([], [], color="#8b0000", label="threshold")
            panel.plot(*each.logged.T, "k.", markersize=1.5, alpha=0.5, label="logged")
            if visits is not None:
                panel.plot(*visits[:, each.columns].T, ".", color=ORANGE, markersize=2.5, label="imagined visits")
            panel.set(xlabel=short(each.names[0], 60), ylabel=short(each.names[1], 50))
            panel.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
        drawn.panels[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, markerscale=4, borderaxespad=0)
        bar = drawn.figure.colorbar(shading, ax=drawn.panels, fraction=0.04, label=f"{measure} over its threshold")
        bar.set_ticks([-4, -2, 0, 2], labels=["1/16", "1/4", "1", "4"])
    return drawn.picture
