"""Checks that a wrong model of a plant can fail, and each action's step response."""

import copy

import numpy as np
import scipy

from leadline.data.episodes import evenly
from leadline.data.schema import Array
from leadline.dynamics.plant.excitation import experiment, too_quiet, unexcited
from leadline.dynamics.plant.identify import FARTHEST, MOST_STARTS, ahead, logged_ahead, stretches
from leadline.dynamics.plant.log import Log
from leadline.dynamics.plant.network import PlantNetwork
from leadline.dynamics.plant.structure import Structure
from leadline.dynamics.trained import Check

# Members may differ about a response by this share of it, or by this many of the output's standard deviations.
AGREEMENT, NEGLIGIBLE = 0.3, 0.03
# The share of the response to a natural experiment that predictions may miss, beyond their usual error.
MISSED = 0.25
RESPONSE_STARTS, LONGEST_RESPONSE, LEAST_EXPERIMENTS = 12, 400, 3


def responses(log: Log, network: PlantNetwork, starts: Array, steps: int) -> Array:
    """What a lasting step in each action adds to the outputs, per unit: (action, step, member, output).

    The step is small, and the actions go on as they were logged, so this is the response around the logged states.
    """
    starts, size = evenly(starts, RESPONSE_STARTS), 0.1
    network = copy.deepcopy(network)
    network.beyond.zero_()
    plain, pushes = ahead(log, network, starts, steps), size * np.eye(log.rows.shape[1])[log.actions]
    found = [(ahead(log, network, starts, steps, push) - plain).median(1).values / size for push in pushes]
    return np.stack(found)


def long_responses(log: Log, structure: Structure, network: PlantNetwork) -> Array:
    """The same for as long as a response may take, or until a plant that needs its controller has run away."""
    rows = np.flatnonzero(log.usable(structure.history))
    starts, steps = stretches(log, structure, rows, min(LONGEST_RESPONSE, 60 + 4 * structure.history))
    strayed = ahead(log, network, evenly(starts, RESPONSE_STARTS), steps).abs().amax((1, 2, 3)) > FARTHEST / 10
    return responses(log, network, starts, max(2, int(strayed.int().argmax())) if strayed.any() else steps)


def agreement(log: Log, structure: Structure, network: PlantNetwork, rows: Array) -> Check:
    """Something other than the plant's own past must have moved each action, enough to settle what it does."""
    name = "the logs show what each action does"
    if quiet := unexcited(log, structure.goals):
        return Check(name, False, too_quiet(log, quiet[0], structure.history))
    found = responses(log, network, *stretches(log, structure, rows))
    sizes, spreads = (np.sqrt(np.square(each).sum(2).mean(1)) for each in (found.mean(2), found.std(2)))
    shares = spreads / np.maximum(sizes, NEGLIGIBLE / AGREEMENT)
    action = log.data.schema.encoded_actions[worst := int(shares.argmax())]
    finding = f"Models of different form differ by {shares[worst]:.0%} about the response to {action!r}."
    if shares[worst] <= AGREEMENT:
        return Check(name, True, finding)
    return Check(name, False, f"{finding} {experiment(log, log.actions[worst], structure.history)}")


def natural_experiments(log: Log, structure: Structure, network: PlantNetwork, held_out: Array) -> Check:
    """After a goal steps, or an action makes one of its largest moves, held-out rows must be predicted as ever."""
    name, (starts, steps) = "it predicts held-out experiments", stretches(log, structure, held_out)
    columns = [goal for goal in structure.goals if log.moving[goal] > 0] or log.actions
    moves = np.abs(log.rows[starts][:, columns] - log.rows[starts - (log.ages[starts] > 0)][:, columns]).max(1)
    large = (moves > np.quantile(moves, 0.98)) | ((moves == moves.max()) & (moves > 0))
    events = starts[large & (moves == scipy.ndimage.maximum_filter1d(moves, steps))]
    if len(events) < LEAST_EXPERIMENTS:
        events = starts[np.argsort(-moves)[: max(1, len(starts) // 10)]]

    def squares(rows: Array) -> tuple[float, float]:
        """The mean squared error of the members' mean, and that of guessing no change."""
        rows = evenly(rows, MOST_STARTS)
        real = logged_ahead(log, rows, steps)[:, :, 0].numpy()
        guesses = ahead(log, network, rows, steps).mean(2).numpy(), log.rows[rows][:, log.outputs]
        return float(np.square(guesses[0] - real).mean()), float(np.square(guesses[1] - real).mean())

    (error, change), (usual, _) = squares(events), squares(starts)
    missed = max(0, error - 2 * usual) / max(change, 1e-12)
    finding = (
        f"Over {steps} rows after each of {len(events):,} held-out moves, its error is {np.sqrt(error):.2g} standard "
        f"deviations, against {np.sqrt(usual):.2g} at other times and {np.sqrt(change):.2g} for guessing no change."
    )
    return Check(name, missed <= MISSED, finding)
