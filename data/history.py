"""Past rows stacked behind the current observation, for plants that answer late."""

import numpy as np

from leadline.data.schema import Array, Schema


class History:
    """Builds the features of episodes as they unfold. Leading axes are independent episodes."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.carried = schema, np.array(schema.carried, int)
        self.last: Array | None = None

    def features(self, observations: Array, previous_actions: Array | None) -> Array:
        """`previous_actions` are encoded. Any that are given at the first call are taken to have held until then."""
        if not self.schema.history:
            return observations
        if self.last is None or previous_actions is None:
            held = self.schema.padding if previous_actions is None else previous_actions
            padding = np.broadcast_to(held, (*observations.shape[:-1], len(self.schema.padding)))
            past = np.concatenate([observations, padding] * self.schema.history, -1)
        else:
            past = np.concatenate([self.last, previous_actions], -1)[..., self.carried]
        self.last = np.concatenate([observations, past], -1)
        return self.last
