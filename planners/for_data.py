"""What SAC in a model does differently, by default, for the size of the logs and for how their episodes end."""

from leadline.data.dataset import Dataset

LOWEST_DISCOUNT = 0.9
# The target rate for each step that the logs last between failures, and the slowest that still learns in time.
RATE_PER_STEP, SLOWEST_TARGETS = 2.5e-4, 0.01
# MOPO's penalty is halved between this many rows and twice as many.
FEW_ROWS = 10_000


def for_size(data: Dataset, penalty: float) -> dict[str, float]:
    """Uncertainty is charged relative to its held-out mean, which hides that a model of more rows errs less."""
    return {"penalty": round(penalty * min(1, max(0.5, FEW_ROWS / len(data))), 1)}


def for_endings(data: Dataset, discount: float, target_rate: float) -> dict[str, float]:
    """If only the goal pays, only the discount makes a policy hurry. It should look about two episodes ahead.

    Where failure comes quickly, the critics need not look far. Quick targets would only pile up their errors at the
    cliff between going on and failing.
    """
    endings, others = data.rewards[data.terminals], data.rewards[~data.terminals]
    if not (len(endings) and len(others)):
        return {}
    if endings.max() > max(others.max(), 0) / (1 - discount):
        return {"discount": min(discount, max(LOWEST_DISCOUNT, round(1 - 1 / (2 * int(data.lengths.max())), 3)))}
    return {"target_rate": min(target_rate, max(SLOWEST_TARGETS, round(RATE_PER_STEP * len(data) / len(endings), 3)))}
