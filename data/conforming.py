"""Give a dataset the context, history and limits that an earlier job added to its own."""

import copy
from dataclasses import replace

from leadline.data.dataset import Dataset
from leadline.data.latents import laid_out
from leadline.data.schema import Schema


def conformed(data: Dataset, schema: Schema, limits: bool = True) -> Dataset:
    """The data as a job with this schema saw it. What is not a job's to add, such as another history, is left."""
    own, theirs = data.schema.cameras, schema.cameras
    if own and theirs and own.names == theirs.names and own != replace(theirs, shapes=own.shapes) and not data.encoder:
        data = laid_out(data, replace(theirs, shapes=own.shapes))
    if data.schema.observations != schema.observations:
        return data
    added = {name: getattr(schema, name) for name in ("max_move", "max_travel", "limits") if limits}
    if set(data.schema.context) <= set(schema.context):
        added["context"] = schema.context
    changed = copy.copy(data)
    if schema.history and not data.schema.history:
        changed = data.with_history(schema.history)
        changed.source, changed.history_given = data.source, False
    changed.schema = replace(changed.schema, **added)
    return changed
