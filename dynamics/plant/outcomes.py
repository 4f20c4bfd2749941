"""A plant's reward and endings, where no formula gives them. Unlike the plant itself, they do depend on the goals."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from leadline.engine.layers import StackedMLP

WIDTH, BATCH, RATE = 48, 128, 1e-2
# The gap to a goal is seen in fine detail below this many standard deviations, and on a log scale above.
FINE = 0.01


class OutcomeNetwork(nn.Module):
    """Each member's scaled reward and logit of an ending, from a row and the change that the member expects."""

    def __init__(self, width: int, outputs: list[int], gaps: Tensor, members: int) -> None:
        """`gaps` turns a row into each goal's distance from the output that follows it."""
        super().__init__()
        self.register_buffer("placed", torch.eye(width)[None, outputs], persistent=False)
        self.register_buffer("gaps", gaps[None])
        self.body = StackedMLP([width + 2 * len(outputs) + 2 * gaps.shape[1], WIDTH, WIDTH, 2], members, "silu")

    def forward(self, rows: Tensor, changes: Tensor) -> tuple[Tensor, Tensor]:
        """Axes are population, ensemble, batch, column."""
        placed, gaps = self.get_buffer("placed")[0], self.get_buffer("gaps")[0]
        rows, after = torch.broadcast_tensors(rows, rows + changes @ placed)
        distances = torch.asinh(torch.cat([rows @ gaps, after @ gaps], -1) / FINE) / 3
        rewards, endings = self.body(torch.cat([rows, after @ placed.T, changes, distances], -1)).unbind(-1)
        return rewards, endings - 4

    def fit(self, rows: Tensor, changes: Tensor, rewards: Tensor, terminals: Tensor, steps: int) -> None:
        """`changes` are shaped (row, member, output)."""
        optimiser, members = torch.optim.Adam(self.parameters(), RATE, fused=True), torch.arange(changes.shape[1])
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for picks in torch.randint(len(rows), (steps, 1, len(members), BATCH)):
            guesses, logits = self(rows[picks], changes[picks, members[:, None]])
            loss = (guesses - rewards[picks]).square().mean()
            optimiser.zero_grad()
            (loss + functional.binary_cross_entropy_with_logits(logits, terminals[picks])).backward()
            optimiser.step()
            schedule.step()
