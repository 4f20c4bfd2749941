"""Branched rollouts (Janner et al. 2019, arXiv 1906.08253): imagined runs from logged states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn

from leadline.dynamics.model import Step, ran_away
from leadline.dynamics.uncertainty import MEASURES, epistemic
from leadline.engine.actuators import Actuators
from leadline.engine.board import Board
from leadline.engine.config import Fraction, Length, Range, Size
from leadline.engine.noise import Noise, streams
from leadline.engine.population import Population, Settings
from leadline.engine.runtime import Runtime
from leadline.engine.scan import Scan
from leadline.engine.sources import gather
from leadline.engine.trainer import BLOCK
from leadline.engine.transitions import Transitions, as_digits, from_digits
from leadline.errors import InputError
from leadline.planners.constraints import Constraints
from leadline.policies.base import PolicyLearner
from leadline.policies.method import Rows, Setup
from leadline.policies.networks import Actor

CPU_LANES, GPU_LANES = 1_000, 10_000
PROBE_ROWS = 512
# The correlation of each jolt with the one before.
PERSISTENCE = 0.7
# No jolt falls where members differ by more than this share of the outcomes' spread: it would lead to mere guesses.
EDGE = 0.15
# Imagined rows, summed over members.
WORTH_COMPILING = 3_000_000
# How fast a constraint's weight adapts, for each step of the lanes.
ADAPTATION = 0.02
# What MOPO's code changes from the published SAC, and its schedule of rollouts. Later methods took them over.
MBPO_PAPER: dict[str, Any] = {
    "steps": 3_000_000, "width": 256, "actor_rate": 1e-4, "actor_anneal": 1,
    "temperature_rate": 1e-4, "horizon": 5, "real_share": 0.05,
    "rollout_every": 1_000, "rollout_rows": 250_000, "rounds_kept": 5, "jolt": 0,
}  # fmt: skip


@dataclass(frozen=True)
class Rollouts(Rows):
    """Batches that are part logged and part imagined by the current policy."""

    horizon: Length = 50
    """Imagined steps from each logged state."""
    real_share: Fraction = 0.5
    """The share of each batch that is logged rows."""
    rollout_every: Size = 200
    """Updates between rounds of rollouts: a multiple of 50."""
    rollout_rows: Size = 5_000
    """Rows imagined in each round."""
    rounds_kept: Size = 20
    """The latest rounds, from which batches are drawn."""
    lanes: Size | None = None
    """Rollouts that run side by side. By default, as many as suit the device."""
    jolt: Annotated[float, Range(0)] = 0.0
    """Between steps, push each rollout off its course by up to this many of the model's standard deviations."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rollout_every % BLOCK:
            raise InputError(f"rollout_every must be a multiple of {BLOCK}, not {self.rollout_every}.")

    @property
    def model_based(self) -> bool:
        return True

    def held(self, config: Any) -> int:
        return max(self.rollout_rows, self.lanes or 0) * self.rounds_kept

    def settled(self, runtime: Runtime) -> Self:
        return replace(self, lanes=self.lanes_on(runtime))

    def lanes_on(self, runtime: Runtime) -> int:
        """A CPU wants a step's activations to stay in cache; a GPU wants few, large steps.

        It must not depend on a setting that can be swept, or a member would differ from the same one run alone.
        """
        return self.lanes or min(GPU_LANES if runtime.cuda else CPU_LANES, math.ceil(self.rollout_rows / 5))

    def build(self, setup: Setup, learner: PolicyLearner[Any]) -> "MixedRows":
        rows = len(setup.population.members) * learner.config.steps * self.rollout_rows // self.rollout_every
        runtime = setup.runtime.for_part(rows, WORTH_COMPILING)
        return MixedRows(
            self, Imagination(setup, learner, self.lanes_on(runtime), runtime, self.jolt), setup.population
        )


class Lanes(nn.Module):
    """One step of many rollouts. A lane whose rollout is over restarts from a logged state, so shapes never change.

    A model of narrow logs draws every rollout back towards them, so a policy would never meet the states into which
    the real system drifts. Jolts take it there. They fall between the imagined rows, and so change no row's value.
    """

    states: Tensor
    jolts: Tensor
    roughness: Tensor
    """The size of each lane's jolts. Calm lanes show where the policy itself goes."""
    steps_left: Tensor

    def __init__(self, policy: Actor, setup: Setup, settings: Settings, width: int, jolt: float) -> None:
        super().__init__()
        self.policy, self.model, self.pessimism, self.settings = policy, setup.model, setup.pessimism, settings
        self.actuators, self.jolt = Actuators(setup.schema, setup.scaling), jolt
        self.constraints = Constraints(setup.data, setup.schema, setup.scaling, len(settings.horizon))
        self.register_buffer("states", torch.zeros(len(settings.horizon), width, self.model.width))
        self.register_buffer("steps_left", torch.zeros(len(settings.horizon), width))
        self.register_buffer("jolts", torch.zeros(len(settings.horizon), width, self.model.current + 1))
        self.register_buffer("roughness", torch.linspace(0, jolt, width).view(1, width, 1))

    def jolted_step(self, states: Tensor, actions: Tensor, noise: Noise) -> tuple[Step, Tensor]:
        model, prediction = self.model, self.model.predict(states, actions)
        outcome = model.sample(states, prediction, noise, None)
        self.jolts.copy_(PERSISTENCE * self.jolts + math.sqrt(1 - PERSISTENCE**2) * noise.normal(*outcome.shape[1:]))
        trusted = model.uncertainty(prediction, epistemic)[..., None] < EDGE
        jolted = outcome + trusted * self.roughness * prediction.std.mean(1) * self.jolts
        return model.transition(states, actions, prediction, outcome)[0], model.advance(states, actions, jolted).state

    def forward(self, starts: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """From logged observations, each followed by its row's number, to the imagined rows as `Segment` packs them.

        Also gives each step's uncertainty and whether it halted.
        """
        model, restart, logged = self.model, self.steps_left <= 0, starts[..., :-2]
        states = torch.where(restart[..., None], model.start(logged, from_digits(starts[..., -2:]), noise), self.states)
        actions, log_probs = self.policy.sample(model.observe(states), noise)
        take = self.jolted_step if self.jolt else model.step
        step, following = take(states, self.actuators(actions, model.observe(states)), noise)
        step = self.pessimism(step)
        if len(self.constraints):
            used, costs = self.constraints(step)
            step = replace(step, penalties=step.penalties + self.constraints.charge(costs))
            self.constraints.adapt(used.mean(1), ADAPTATION)
        # To the learner, whatever the actuators make of an action is part of the plant.
        step = replace(step, actions=actions)

        ended = noise.uniform(starts.shape[1]) < step.terminals
        over = ended | (step.cut > 0) | ran_away(step.next_observations, logged)
        self.steps_left.copy_(torch.where(over, 0, torch.where(restart, self.settings.horizon, self.steps_left) - 1))
        self.states.copy_(following)
        rows = torch.cat([step.pack(), log_probs[..., None], (self.steps_left > 0).float()[..., None]], -1)
        return rows, torch.stack([step.uncertainty, step.halted], -1)


class Imagination:
    """Rolls the current policy out in the pessimistic model, `width` lanes at a time, and reports on what it sees."""

    def __init__(
        self, setup: Setup, learner: PolicyLearner[Any], width: int, runtime: Runtime, jolt: float = 0
    ) -> None:
        self.logged, self.seeds, self.space = setup.logged, setup.population.seeds, learner.space
        self.width, self.device = width, self.logged.choices.device
        self.reward_unit = float(setup.scaling.rewards.scale[0])
        settings = setup.population.build(Settings)
        self.lanes = Lanes(learner.policy, setup, settings, width, jolt).to(self.device)
        example = torch.zeros(len(self.seeds), width, self.space.observations + 2, device=self.device)
        self.scan = Scan(self.lanes, example, runtime)
        self.latest = torch.zeros(len(self.seeds), 5, device=self.device)

    def state(self) -> dict[str, Tensor]:
        named = {"states": self.lanes.states, "steps_left": self.lanes.steps_left, "latest": self.latest}
        if self.lanes.jolt:
            named["jolts"] = self.lanes.jolts
        if len(self.lanes.constraints):
            named["weights"] = self.lanes.constraints.log_weights
        return {f"rollouts.{name}": tensor for name, tensor in named.items()}

    def run(self, round_number: int, steps: int, members: Sequence[int]) -> Tensor:
        """The next steps of every lane, shaped (population, step, lane, column)."""
        generators, blocks, totals = streams(self.seeds, "rollout", round_number, self.device), [], []
        for done in range(0, steps, BLOCK):
            numbers = self.logged.numbers(generators, min(BLOCK, steps - done), self.width)
            starts = torch.cat([self.logged.table(numbers)[..., : self.space.observations], as_digits(numbers)], -1)
            rows, extras = self.scan(starts, generators, members)
            blocks.append(rows.transpose(0, 1))
            step = Transitions.unpack(rows[..., :-2], self.space)
            figures = step.rewards, step.penalties, step.terminals, *extras.unbind(-1)
            totals.append(torch.stack([values.sum((0, 2)) for values in figures], 1))
        self.latest.copy_(torch.stack(totals).sum(0) / (steps * self.width))
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1)

    @torch.no_grad()
    def report(self, board: Board, step: int, members: Sequence[int]) -> None:
        """The latest round's figures, and the uncertainty of logged actions beside the policy's in the same states."""
        model = self.lanes.model
        reward, penalty, ended, uncertainty, halted = self.latest.T
        figures = {
            "imagined/reward": reward * self.reward_unit,
            "imagined/reward_after_penalty": (reward - penalty) * self.reward_unit,
            "imagined/halt_rate": halted,
            "imagined/termination_rate": ended - halted,
            "uncertainty/rollouts": uncertainty,
        }
        numbers = self.logged.numbers(streams([0] * len(self.seeds), "probe", 0, self.device), 1, PROBE_ROWS)[0]
        probe = Transitions.unpack(self.logged.table(numbers), self.space)
        states = model.start(probe.observations, numbers, None)
        for whose, actions in (("dataset", probe.actions), ("policy", self.lanes.policy(probe.observations))):
            prediction = model.predict(states, actions)
            board.histograms({f"uncertainty/{whose}_actions": model.uncertainty(prediction)}, step, members)
            for name, measure in MEASURES.items():
                figures[f"uncertainty/{name}/{whose}"] = model.uncertainty(prediction, measure).mean(1)
        board.scalars(figures, step, members)
        board.overlay("uncertainty", {name: [f"uncertainty/{name}/"] for name in MEASURES})


class MixedRows:
    """The source that `Rollouts` describes."""

    def __init__(self, config: Rollouts, imagination: Imagination, population: Population[Any]) -> None:
        self.imagination, self.logged, self.config = imagination, imagination.logged, config
        self.real_rows = [int(each.source.real_share * self.logged.batch_size) for each in population.configs]
        width = Transitions.width(imagination.space)
        shape = self.config.rounds_kept, math.ceil(self.config.rollout_rows / imagination.width), imagination.width
        self.imagined = torch.zeros(len(self.real_rows), *shape, width, device=imagination.device)

    def state(self) -> dict[str, Tensor]:
        return self.imagination.state() | {"rollouts.rows": self.imagined}

    def imagine(self, round_number: int, members: Sequence[int]) -> None:
        """Replace the oldest round of imagined rows."""
        slot = self.imagined[:, round_number % self.config.rounds_kept]
        slot.copy_(self.imagination.run(round_number, slot.shape[1], members)[..., : slot.shape[-1]])

    def batches(self, step: int, count: int, generators: Sequence[torch.Generator], members: Sequence[int]) -> Tensor:
        round_number, since = divmod(step, self.config.rollout_every)
        if since == 0:
            self.imagine(round_number, members)
        size = self.logged.batch_size
        batches = self.imagined.new_empty(count, len(generators), size, self.imagined.shape[-1])
        for member, (stream, real) in enumerate(zip(generators, self.real_rows, strict=True)):
            imagined = self.imagined[member, : round_number + 1].flatten(0, 2)
            picks = torch.randint(len(imagined), (count, size - real), generator=stream, device=imagined.device)
            batches[:, member, :real] = self.logged.table(self.logged.pick(member, stream, count, real))
            batches[:, member, real:] = gather(imagined, picks)
        return batches

    def report(self, board: Board, step: int, members: Sequence[int]) -> None:
        self.imagination.report(board, step, members)
