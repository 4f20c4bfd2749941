"""A new reward for old transitions."""

from collections.abc import Callable

from leadline.data.schema import Array, Schema

# From observations, actions, next observations and the old rewards to the new ones, a row at a time.
Reward = Callable[[Array, Array, Array, Array], Array]


def reward_formula(text: str, schema: Schema) -> Reward:
    """A formula over the observations and actions by name, each observation with `next_` before it, and `reward`."""
    from leadline.data.formula import Formula

    groups = schema.observations, schema.actions, [f"next_{name}" for name in schema.observations], ["reward"]
    places = {name: (group, column) for group, names in enumerate(groups) for column, name in enumerate(names)}
    formula = Formula(text, list(places))

    def reward(*arrays: Array) -> Array:
        rows = len(arrays[0])
        used = {name: places[name] for name in formula.columns.values()}
        return formula(
            {name: arrays[group].reshape(rows, -1)[:, column] for name, (group, column) in used.items()}, rows
        )

    return reward
