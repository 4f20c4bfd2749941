"""Branched rollouts (Janner et al. 2019, arXiv 1906.08253): imagined runs from logged states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from leadline.dynamics.mdp import LearnedMDP, ran_away
from leadline.dynamics.uncertainty import MEASURES
from leadline.engine.board import Board
from leadline.engine.config import Fraction, Length, Size
from leadline.engine.noise import Noise, streams
from leadline.engine.population import Population, Settings
from leadline.engine.runtime import Runtime
from leadline.engine.scan import Scan
from leadline.engine.sources import LoggedRows, gather
from leadline.engine.trainer import BLOCK
from leadline.engine.transitions import Space, Transitions
from leadline.errors import InputError
from leadline.planners.base import ModelConfig
from leadline.policies.networks import Actor

CPU_LANES, GPU_LANES = 1_000, 10_000
PROBE_ROWS = 512


@dataclass(frozen=True)
class RolloutConfig(ModelConfig):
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
        """The imagined rows as `Segments` packs them, and each one's uncertainty and whether it halted."""
        restart = self.steps_left <= 0
        observations = torch.where(restart[..., None], starts, self.observations)
        actions, log_probs = self.policy.sample(observations, noise)
        step = self.pessimism(self.mdp(observations, actions, noise))

        ended = ran_away(step.next_observations, starts) | (noise.uniform(starts.shape[1]) < step.terminals)
        self.steps_left.copy_(torch.where(ended, 0, torch.where(restart, self.settings.horizon, self.steps_left) - 1))
        self.observations.copy_(step.next_observations)
        rows = torch.cat([step.pack(), log_probs[..., None], (self.steps_left > 0).float()[..., None]], -1)
        return rows, torch.stack([step.uncertainty, step.halted], -1)


class Imagination:
    """Rolls the current policy out in the pessimistic model, `width` lanes at a time, and reports on what it sees."""

    def __init__(
        self,
        logged: LoggedRows,
        population: Population[ModelConfig],
        space: Space,
        parts: tuple[Actor, LearnedMDP, nn.Module],
        width: int,
        reward_unit: float,
        runtime: Runtime,
    ) -> None:
        """`parts` are the policy, the MDP and its pessimism. `reward_unit` turns rewards back into the user's."""
        self.logged, self.seeds, self.space = logged, population.seeds, space
        self.width, self.reward_unit, self.device = width, reward_unit, logged.choices.device
        example = torch.zeros(len(self.seeds), width, space.observations, device=self.device)
        self.lanes = Lanes(*parts, population.build(Settings), example).to(self.device)
        self.scan = Scan(self.lanes, example, runtime)
        self.latest = torch.zeros(len(self.seeds), 5, device=self.device)

    def state(self) -> dict[str, Tensor]:
        named = {"observations": self.lanes.observations, "steps_left": self.lanes.steps_left, "latest": self.latest}
        return {f"rollouts.{name}": tensor for name, tensor in named.items()}

    def run(self, round_number: int, steps: int, members: Sequence[int]) -> Tensor:
        """The next steps of every lane, shaped (population, step, lane, column)."""
        generators, blocks, totals = streams(self.seeds, "rollout", round_number, self.device), [], []
        for done in range(0, steps, BLOCK):
            starts = self.logged.draw(generators, min(BLOCK, steps - done), self.width)[..., : self.space.observations]
            rows, extras = self.scan(starts.contiguous(), generators, members)
            blocks.append(rows.transpose(0, 1))
            step = Transitions.unpack(rows[..., :-2], self.space)
            figures = step.rewards, step.penalties, step.terminals, *extras.unbind(-1)
            totals.append(torch.stack([values.sum((0, 2)) for values in figures], 1))
        self.latest.copy_(torch.stack(totals).sum(0) / (steps * self.width))
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1)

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
        rows = self.logged.draw(streams([0] * len(self.seeds), "probe", 0, self.device), 1, PROBE_ROWS)[0]
        probe = Transitions.unpack(rows, self.space)
        for whose, actions in (("dataset", probe.actions), ("policy", self.lanes.policy(probe.observations))):
            prediction, _ = mdp.predict(probe.observations, actions)
            board.histograms({f"uncertainty/{whose}_actions": mdp.uncertainty(prediction)}, step, members)
            figures |= {f"uncertainty/{name}/{whose}": mdp.uncertainty(prediction, name).mean(1) for name in MEASURES}
        board.scalars(figures, step, members)
        board.overlay("uncertainty", {name: [f"uncertainty/{name}/"] for name in MEASURES})


class MixedRows:
    """A source of batches that are part logged and part imagined by the current policy."""

    def __init__(self, imagination: Imagination, population: Population[RolloutConfig]) -> None:
        self.imagination, self.logged, self.config = imagination, imagination.logged, population.config
        self.real_rows = [int(each.real_share * self.logged.batch_size) for each in population.configs]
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
