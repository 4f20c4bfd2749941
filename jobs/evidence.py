"""Draw the evidence behind a verdict on a plant, for TensorBoard and the report."""

import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.schema import Array
from leadline.dynamics.plant.checks import long_responses
from leadline.dynamics.plant.log import Log
from leadline.dynamics.plant.plant import Plant
from leadline.dynamics.world import World
from leadline.evaluation.logs import Episodes
from leadline.evaluation.playing import play
from leadline.evaluation.targets import TargetPolicy
from leadline.reports.decision_figures import Replay, old_and_new, step_responses, thin_places

SHOWN_STEPS = 600


def plant_figures(judge: Plant, episodes: Episodes, target: TargetPolicy, name: str) -> dict[str, Array]:
    """The policy is shown on the logs' median episode, which neither flatters it nor the logs."""
    data, log = episodes.data, Log(episodes.data, judge.scale)
    median = int(np.argsort(episodes.returns)[len(episodes) // 2])
    rows = episodes.starts[median] + np.arange(min(episodes.lengths[median], SHOWN_STEPS))
    replay = _replay(judge, data, target, name, rows)
    set_points = {output: goal for goal, output in log.set_points.items()}

    scale = judge.scale
    responses = long_responses(log, judge.structure, judge.network())
    strongest = np.abs(np.median(responses[:, -1], 1)).argmax(1)[: len(data.schema.actions)]
    pairs = [(log.outputs[output], action) for output, action in zip(strongest, log.actions, strict=False)]
    responses = responses * scale.scale[log.outputs] * scale.gain[log.actions, None, None, None]
    outputs = sorted(log.outputs, key=lambda column: column not in set_points)
    return {
        "decision/1_old_and_new": old_and_new(data, replay, outputs, set_points),
        "decision/2_step_responses": step_responses(data, responses, log.outputs, judge.structure.dead_times),
        "decision/3_thin_places": thin_places(data, replay, pairs),
    }


def _replay(judge: Plant, data: Dataset, target: TargetPolicy, name: str, rows: Array) -> Replay:
    """In each member, and last in their mean."""
    members, seen = np.arange(judge.elites + 1), len(data.schema.observations)
    played = np.full((len(rows), len(members), seen + len(data.schema.actions)), np.nan)
    world, starts = World(judge, data, replayed=True), np.full(len(members), rows[0])
    moments = play([target], world, [starts], [members], len(rows), np.random.default_rng(0))
    for values, moment in zip(played, moments, strict=False):
        values[moment.live] = np.column_stack([moment.observations[:, :seen], moment.actions])
    return Replay(name, rows, played)
