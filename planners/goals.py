"""What SAC in a model does differently, by default, where episodes end at a goal."""

from leadline.data.dataset import Dataset

LOWEST_DISCOUNT = 0.9


def towards_goals(data: Dataset, discount: float) -> dict[str, float]:
    """If only the goal pays, only the discount makes a policy hurry. It should look about two episodes ahead."""
    goals, others = data.rewards[data.terminals], data.rewards[~data.terminals]
    if not (len(goals) and len(others)) or goals.max() <= max(others.max(), 0) / (1 - discount):
        return {}
    return {"discount": min(discount, max(LOWEST_DISCOUNT, round(1 - 1 / (2 * int(data.lengths.max())), 3)))}
