"""Branched rollouts (Janner et al. 2019, arXiv 1906.08253): short imagined runs from logged states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from leadline.dynamics.mdp import LearnedMDP
from leadline.dynamics.uncertainty import MEASURES, Measure
from leadline.engine.board import Board
from leadline.engine.config import Config, Fraction, Length, Size
from leadline.engine.noise import Noise, streams
from leadline.engine.population import Population, Settings
from leadline.engine.runtime import Runtime
from leadline.engine.scan import Scan
from leadline.engine.sources import LoggedRows, gather
from leadline.engine.trainer import BLOCK
from leadline.engine.transitions import Space, Transitions
from leadline.errors import InputError
from leadline.policies.networks import Actor

CPU_LANES, GPU_LANES = 1_000, 10_000
PROBE_ROWS = 512


@dataclass(frozen=True)
class RolloutConfig(Config):
    uncertainty: Measure = "total"
    """The measure that drives pessimism."""
    horizon: Length = 5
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rollout_every % BLOCK:
            raise InputError(f"rollout_every must be a multiple of {BLOCK}, not {self.rollout_every}.")

    def lanes_on(self, runtime: Runtime) -> int:
        """A CPU wants a step's activations to stay in cache; a GPU wants few, large steps.

        It must not depend on a setting that can be swept, or a member would differ from the same one run alone.
        """
        return self.lanes or min(GPU_LANES if runtime.cuda else CPU_LANES, math.ceil(self.rollout_rows / 5))


class Lanes(nn.Module):
    """One step of many rollouts. A lane whose rollout is over restarts from a logged state, so shapes never change."""

    observations: Tensor
    steps_left: Tensor

    def __init__(self, policy: Actor, mdp: LearnedMDP, pessimism: nn.Module, settings: Settings, like: Tensor) -> None:
        super().__init__()
        self.policy, self.mdp, self.pessimism, self.settings = policy, mdp, pessimism, settings
        self.register_buffer("observations", torch.zeros_like(like))
        self.register_buffer("steps_left", like.new_zeros(like.shape[:2]))

    def forward(self, starts: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """The imagined rows, and each one's uncertainty and whether it halted."""
        restart = self.steps_left <= 0
        observations = torch.where(restart[..., None], starts, self.observations)
        step = self.pessimism(self.mdp(observations, self.policy.sample(observations, noise)[0], noise))

        # A model far from its data can run away. Such a lane restarts before it can overflow.
        lost = ~(step.next_observations - starts).abs().amax(-1).lt(1e4 * (1 + starts.abs().amax(-1)))
        ended = lost | (noise.uniform(starts.shape[1]) < step.terminals)
        self.steps_left.copy_(torch.where(ended, 0, torch.where(restart, self.settings.horizon, self.steps_left) - 1))
        self.observations.copy_(step.next_observations)
        return step.pack(), torch.stack([step.uncertainty, step.halted], -1)


class MixedRows:
    """A source of batches that are part logged and part imagined by the current policy."""

    def __init__(
        self,
        logged: LoggedRows,
        population: Population[RolloutConfig],
        space: Space,
        parts: tuple[Actor, LearnedMDP, nn.Module],
        reward_unit: float,
        runtime: Runtime,
    ) -> None:
        """`parts` are the policy, the MDP and its pessimism. `reward_unit` turns rewards back into the user's."""
        config, device = population.config, logged.choices.device
        self.logged, self.config, self.seeds, self.space = logged, config, population.seeds, space
        self.reward_unit, self.width = reward_unit, config.lanes_on(runtime)
        self.real_rows = [int(each.real_share * logged.batch_size) for each in population.configs]
        example = torch.zeros(len(self.seeds), self.width, space.observations, device=device)
        self.lanes = Lanes(*parts, population.build(Settings), example).to(device)
        self.scan = Scan(self.lanes, example, runtime)

        self.steps_per_round = math.ceil(config.rollout_rows / self.width)
        shape = len(self.seeds), config.rounds_kept, self.steps_per_round, self.width, Transitions.width(space)
        self.imagined = torch.zeros(shape, device=device)
        self.latest = torch.zeros(len(self.seeds), 5, device=device)

    def state(self) -> dict[str, Tensor]:
        lanes = {"observations": self.lanes.observations, "steps_left": self.lanes.steps_left}
        return {f"rollouts.{name}": x for name, x in (lanes | {"rows": self.imagined, "latest": self.latest}).items()}

    def imagine(self, round_number: int, members: Sequence[int]) -> None:
        """Replace the oldest round of imagined rows."""
        slot, totals = self.imagined[:, round_number % self.config.rounds_kept], []
        generators = streams(self.seeds, "rollout", round_number, slot.device)
        for block in slot.split(BLOCK, 1):
            starts = self.logged.draw(generators, block.shape[1], self.width)[..., : self.space.observations]
            rows, extras = self.scan(starts.contiguous(), generators, members)
            block.copy_(rows.transpose(0, 1))
            step = Transitions.unpack(rows, self.space)
            figures = step.rewards, step.penalties, step.terminals, *extras.unbind(-1)
            totals.append(torch.stack([values.sum((0, 2)) for values in figures], 1))
        self.latest.copy_(torch.stack(totals).sum(0) / (self.steps_per_round * self.width))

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

    @torch.no_grad()
    def report(self, board: Board, step: int, members: Sequence[int]) -> None:
        """The latest round's figures, and the uncertainty of logged actions beside the policy's in the same states."""
        mdp = self.lanes.mdp
        reward, penalty, ended, uncertainty, halted = self.latest.T
        figures = {
            "imagined/reward": reward * self.reward_unit,
            "imagined/reward_after_penalty": (reward - penalty) * self.reward_unit,
            "imagined/halt_rate": halted,
            "imagined/termination_rate": ended - halted,
            "uncertainty/rollouts": uncertainty,
        }
        rows = self.logged.draw(streams([0] * len(self.seeds), "probe", 0, reward.device), 1, PROBE_ROWS)[0]
        probe = Transitions.unpack(rows, self.space)
        for whose, actions in (("dataset", probe.actions), ("policy", self.lanes.policy(probe.observations))):
            prediction, _ = mdp.predict(probe.observations, actions)
            board.histograms({f"uncertainty/{whose}_actions": mdp.uncertainty(prediction)}, step, members)
            figures |= {f"uncertainty/{name}/{whose}": mdp.uncertainty(prediction, name).mean(1) for name in MEASURES}
        board.scalars(figures, step, members)
        board.overlay("uncertainty", {name: [f"uncertainty/{name}/"] for name in MEASURES})
