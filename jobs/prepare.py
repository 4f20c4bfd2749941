"""Everything that is checked before a run starts, and the record that it then gets."""

from dataclasses import replace
from typing import Any

from leadline.console import say
from leadline.data import tasks
from leadline.data.audit import audit
from leadline.data.dataset import Dataset
from leadline.data.load import Source, load_dataset
from leadline.data.reading import Reading
from leadline.data.recorded import DataRecord
from leadline.data.schema import Schema
from leadline.dynamics.fitting import check_learnable
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.kinds import default_kind
from leadline.dynamics.latent.pretrained import Pretrained
from leadline.dynamics.plant.plant import Plant
from leadline.dynamics.trained import Dynamics
from leadline.engine import memory
from leadline.engine.config import Config
from leadline.engine.options import Compile, Precision
from leadline.engine.population import Population, stack
from leadline.engine.record import DynamicsRecord, PolicyRecord, Record
from leadline.engine.runtime import Runtime, choose_runtime
from leadline.engine.storage import DamagedFileError
from leadline.errors import InputError
from leadline.evaluation.simulator import schema_in
from leadline.jobs.methods import check_learner
from leadline.parts import name_of
from leadline.policies.base import PolicyLearner
from leadline.policies.method import Method

# A model's members run eagerly as one large product, so compiling saves less of each update than a policy's.
MODEL_WORTH_COMPILING = 30_000


def split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that say how to read the data, and the settings."""
    reading = {name: value for name, value in options.items() if name in Reading.__annotations__}
    return reading, {name: value for name, value in options.items() if name not in reading}


def reading_for(record: Record, data: object, options: dict[str, Any]) -> dict[str, Any]:
    """Other files are read as a run's own were, except as the options say otherwise."""
    return record.data.source.options | options if record.data.source and not isinstance(data, Dataset) else options


def checked_data(source: Source, reading: dict[str, Any]) -> Dataset:
    """Training says first whatever `inspect` would warn of."""
    data = load_dataset(source, **reading)
    for warning in audit(data).warnings:
        say(f"Warning: {warning}")
    return data


def check_encoder(data: Dataset) -> None:
    """Fetch any pretrained network that the run will need, so that a wrong name leaves no run behind."""
    if data.schema.cameras and data.schema.cameras.encoder and data.encoder is None:
        Pretrained.named(data.schema.cameras.encoder)


def dynamics_record(
    kind: type[Dynamics],
    config: Config,
    data: Dataset,
    seed: int,
    device: str | None,
    precision: Precision = "auto",
    compile: Compile = "auto",
    alike: int = 1,
) -> DynamicsRecord:
    """`alike` is how many such models the job trains. They share their compiled code."""
    check_learnable(data)
    check_encoder(data)
    if data.schema.cameras and issubclass(kind, Plant):
        raise InputError("The plant model takes no cameras. Leave out --images, or use mopo and its latent model.")
    kind = default_kind(data) if data.schema.cameras and kind is Ensemble else kind
    config, updates = kind.plan(config, data)
    runtime = choose_runtime(device, precision, compile, updates).for_part(alike * updates, MODEL_WORTH_COMPILING)
    kind.check(config, data, runtime)
    return DynamicsRecord(
        model=name_of(kind), settings=config.values(), seed=int(seed), runtime=runtime, data=DataRecord.of(data)
    )


def kind_for(
    method: Method, named: type[Dynamics] | None, data: Dataset, reused: Dynamics | None = None
) -> type[Dynamics]:
    """The kind of model that a method is to train in."""
    if reused and named and name_of(named) != name_of(type(reused)):
        raise InputError(f"The model in --dynamics is {name_of(type(reused))}, not {name_of(named)}.")
    kind = type(reused) if reused else named or default_kind(data)
    if not issubclass(kind, method.needs) and (reused or named):
        raise InputError(f"{method.name} works only with a {name_of(method.needs)} model, not with {name_of(kind)}.")
    return kind if issubclass(kind, method.needs) else method.needs


def runtime_for(
    population: Population[Method], device: str | None, precision: Precision = "auto", compile: Compile = "auto"
) -> Runtime:
    method = population.config
    if not method.compiles and compile in ("on", "triton"):
        raise InputError(f"{method.name} always runs eagerly, so leave out --compile.")
    runtime = choose_runtime(device, precision, compile, method.config.steps * len(population.members))
    return runtime if method.compiles else Runtime()


def policy_record(
    population: Population[Method], data: Dataset, runtime: Runtime, env: str | None = None, share: int | None = None
) -> PolicyRecord:
    """The record of a run that has passed every check, with no model yet."""
    method, members = population.config, population.members
    check_learner(method, data.schema)
    check_encoder(data)
    schema = data.schema if env is None else schema_in(env, data)
    model_based = any(each.model_based for each in population.configs)
    if not len(method.config.rows(data)):
        raise InputError("No row has a known next observation. Check the episode flags, or give next_observations.")
    method = replace(method, source=method.source.settled(runtime))
    check_fits_memory(method, data, schema, min(share or len(members), len(members)), runtime)
    record = PolicyRecord(
        method=method.name,
        data=DataRecord.of(data),
        env=env,
        settings=method.values(),
        members=members,
        share=share and int(share),
        schema=schema,
        runtime=runtime,
        model_based=model_based,
        reference_scores=data.reference_for(env),
        own_reference=data.own_reference,
        relabelled=data.new_reward is not None,
    )
    rule = model_based and tasks.termination_rule(record.stock_env)
    lent = {"action bounds": schema != data.schema, "termination rule": rule}
    return replace(record, outside_knowledge=[name for name, used in lent.items() if used])


def check_fits_memory(method: Method, data: Dataset, schema: Schema, members: int, runtime: Runtime) -> None:
    """Refuse a population that is too large for the device, and name a size that fits."""
    scaling, learner = method.config.scaling(data, schema), method.learner_for(schema)
    memory.check_training(
        lambda: stack([method.new_learner(schema, scaling)]),
        members,
        runtime,
        logged_rows=len(data),
        held_rows=2 * method.source.held(method.config),
        updates_alone=learner is not None and learner.attach is PolicyLearner.attach and method.compiles,
    )


def check_fits(record: PolicyRecord, method: Method, data: Dataset) -> None:
    """Refuse a record that has been edited, so that its parts no longer agree."""
    schema = record.schema
    agrees = schema == (data.schema if schema.discrete else data.bounded(schema.low, schema.high))
    members = Population(method, record.members).configs
    if not agrees or record.model_based != any(each.model_based for each in members):
        raise DamagedFileError("The run's config.json is damaged: it does not agree with its method and its data.")
    check_learner(method, data.schema)
