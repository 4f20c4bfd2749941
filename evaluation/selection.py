"""Choose among candidates without a simulator: drop the hopeless early, and pick one at the end."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leadline.console import figure, say
from leadline.data.schema import Schema
from leadline.dynamics.trained import Dynamics
from leadline.engine.board import Board
from leadline.engine.loop import Monitor
from leadline.engine.trainer import Status, Trainer
from leadline.evaluation.imagined import imagine
from leadline.evaluation.labels import label_of
from leadline.evaluation.logs import Episodes
from leadline.evaluation.targets import TargetPolicy
from leadline.policies.base import PolicyLearner
from leadline.policies.policy import Policies
from leadline.policies.support import Support

CULL_AFTER, CULL_EFFORT = 0.4, 0.5
# Training aims below the most travel allowed, and a pick may come out this many times as far as that.
OVERRUN = 1.15


class Cull(Monitor):
    """Once, part-way, stops the members whose returns in the judge are far behind the best one's."""

    def __init__(self, trainer: Trainer, episodes: Episodes, judge: Dynamics) -> None:
        self.trainer, self.episodes, self.judge, self.done = trainer, episodes, judge, torch.tensor(False)

    def state(self) -> dict[str, Tensor]:
        return {"culled": self.done}

    def watch(self, board: Board, metrics: Mapping[str, Tensor]) -> None:
        trainer, data, running = self.trainer, self.episodes.data, self.trainer.running
        if self.done or trainer.finished or trainer.step < CULL_AFTER * trainer.steps:
            return
        learner = trainer.learner
        assert isinstance(learner, PolicyLearner)
        scaling = learner.config.scaling(data, data.schema)
        policies = Policies(learner.deployed(), data.schema, scaling, Support.of(data.observations))
        found = imagine(
            [TargetPolicy(policies[each], data.schema) for each in running], self.episodes, self.judge, CULL_EFFORT
        )
        # A slow starter can still win, so one is hopeless only if even its best case is also no better than the logs.
        bar = min(max(each.pessimistic.low for each in found), self.episodes.logged.value)
        for member, each in zip(running, found, strict=True):
            if each.returns.own.high < bar and each.pessimistic.low < bar:
                trainer.status[member] = Status.DROPPED
                say(f"Member {member} is dropped at update {trainer.step}: it is behind both the logs and another.")
        self.done.fill_(True)


def pick(judged: Mapping[str, Any], schema: Schema, stand_in: bool) -> tuple[int | None, str]:
    """The position of the pick, and sentences that say why. Unless one is to `stand_in`, there may be no pick.

    The highest estimate is often a fluke, so the bottom of the interval decides.
    """
    members, logs = judged["members"], judged["logs"]
    better = [index for index, each in enumerate(members) if each["verdict"] == "better" and not each["diverged"]]
    if fit := [index for index in better if _behaves(members[index], logs, schema)]:
        best = max(fit, key=lambda index: members[index]["gain"]["interval"][0] or -np.inf)
        return best, (
            f"The pick is {label_of(members[best])}, with an estimated return of {figure(members[best]['estimate'])}. "
            f"{len(better)} of the {len(members)} candidates {'is' if len(better) == 1 else 'are'} credibly better "
            "than the logs."
        )
    why = "No candidate is credibly better than the logs."
    if better:
        why = "Those candidates that earn more than the logs break a limit more often, or move an actuator too much."
    elif failed := [check for check in judged["checks"] if not check["passed"]]:
        why = f"These logs cannot show that any candidate is better. {failed[0]['finding']}"
    if not stand_in:
        return None, f"Keep what is running. {why}"
    index, which = _stand_in(judged, schema)
    return index, f"Keep what is running. {why} If a policy is needed all the same, the pick is {which}."


def _stand_in(judged: Mapping[str, Any], schema: Schema) -> tuple[int, str]:
    """The clone is the first member. Only MOReL, which keeps closest to what is known, may displace it."""
    members, logs = judged["members"], judged["logs"]
    if all(check["passed"] for check in judged["checks"]):
        for index, each in enumerate(members):
            estimates = each["estimate"], members[0]["estimate"], logs["estimate"]
            if each["method"] != "morel" or each["diverged"] or each["verdict"] == "worse" or None in estimates:
                continue
            if estimates[0] > max(estimates[1:]) and _behaves(each, logs, schema):
                return index, "morel, which looks better than the logs and their clone, but not beyond doubt"
    return 0, "the clone of the logging policy"


def _behaves(member: Mapping[str, Any], logs: Mapping[str, Any], schema: Schema) -> bool:
    """It is expected to break no limit more often than the logs did, and to keep about within its travel."""
    limits = zip(member["limits"], logs["limits"], strict=True)
    travels = zip(member["moves"], schema.max_travel, strict=False)
    is_safe = all(own["estimate"] <= logged["estimate"] for own, logged in limits)
    return is_safe and all(own["mean"] <= OVERRUN * most + 1e-12 for own, most in travels)
