"""Everything that is checked before an online run starts, and the record that it then gets."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from torch import Tensor

from leadline.console import say
from leadline.data import tasks
from leadline.data.dataset import Dataset
from leadline.data.limits import check_size
from leadline.data.load import Source
from leadline.data.recorded import DataRecord, recorded_data
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.engine.checkpoints import checkpoints
from leadline.engine.options import Compile
from leadline.engine.population import Member, Population
from leadline.engine.record import DynamicsRecord, Online, PolicyRecord
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime, choose_runtime
from leadline.engine.storage import load_tensors, save_tensors
from leadline.errors import InputError
from leadline.evaluation.simulator import check_fits, make_env
from leadline.jobs.earlier import Earlier
from leadline.jobs.loading import RunPath, member_of
from leadline.jobs.methods import ALL_METHODS, check_learner, online_method, refuse_ignored
from leadline.jobs.online.agent import on_policy, updates_by
from leadline.jobs.online.defaults import MODEL_UPDATES
from leadline.jobs.online.experience import EARLIER_EXPERIENCE, schema_of
from leadline.jobs.prepare import kind_for
from leadline.jobs.warm_start import WarmStart, copy_of
from leadline.parts import Using, name_of
from leadline.policies.method import Method


@dataclass(frozen=True)
class Footing:
    """What an online run goes on from."""

    earlier: Earlier
    record: PolicyRecord
    start: WarmStart
    """Its one member."""
    logs: Dataset | None
    experience: dict[str, Tensor]
    """The earlier run's, if that was online too."""

    @classmethod
    def of(cls, run: RunPath, member: int | None, data: Source | None, out: RunFolder, using: Using) -> Self:
        Earlier.at(run, out, using)
        path, member = member_of(run, member)
        earlier, record = Earlier.at(path, out, using), RunFolder(path).record_as(PolicyRecord)
        if record.schema.cameras:
            raise InputError("A run with cameras cannot go on online. Log more frames, and use `train --init`.")
        if record.data.rows and record.data.source is None and data is None:
            raise InputError("That run's dataset was in memory. Pass it again, as `data`.")
        logs, experience = recorded_data(record.data, data) if record.data.rows else None, {}
        if record.online is not None:
            if not checkpoints(path):
                raise InputError(f"{path} has no checkpoint left, which held what it saw online.")
            saved = load_tensors(checkpoints(path)[0])[0]
            experience = {name: tensor for name, tensor in saved.items() if name.startswith("experience.")}
        return cls(earlier, record, earlier.policies[0].only(member), logs, experience)

    def method(self, named: Method | None, given: Iterable[str]) -> Method:
        """The earlier one with its settings, unless another is named."""
        if named is None or named.name == self.record.method:
            return self.start.method.changed(self.start.about.members[0].swept)
        return self.earlier.shaped(named, given)

    def keep(self, folder: Path, method: Method) -> None:
        self.earlier.keep(folder)
        self.start.save(copy_of(folder / "init", method))
        if self.experience:
            save_tensors(folder / "init" / EARLIER_EXPERIENCE, self.experience, {})


def method_for_flags(method: str | None, init: str | None, member: str | None) -> Method | None:
    """The one whose settings the command line offers. A run's own method must be named to be given any."""
    if method is not None or init is None:
        return online_method(method or "sac")
    name = RunFolder(member_of(init, int(member) if member and member.isdecimal() else None)[0]).record.method
    return online_method(name) if name in ALL_METHODS else None


def online_record(
    env: str,
    usual: Method,
    method: Method,
    plan: Online,
    footing: Footing | None,
    dynamics_steps: int | None,
    episodes: int,
    seed: int,
    device: str | None,
    compile: Compile,
) -> PolicyRecord:
    """`usual` is the method without the user's settings."""
    data = footing.record.data if footing else DataRecord(None, "", 0, env, 2)
    with closing(make_env(env, data)) as simulator:
        schema = footing.record.schema if footing else schema_of(simulator)
        check_fits(env, simulator, schema)
    check_learner(method, schema)
    members = [Member(int(seed), {})]
    refuse_ignored(usual, Population(method, members), schema)
    if dynamics_steps is not None and not method.model_based:
        raise InputError(f"Online, {method.name} uses no model, so leave out --dynamics-steps.")
    if schema.limits and not method.model_based:
        raise InputError(f"Online, {method.name} does not train on rollouts, so it cannot keep that run's limits.")
    if footing and not footing.start.suits(method):
        raise InputError(f"With these settings, {method.name} cannot go on from that run's policy.")
    if footing and not footing.start.lends_critics(method):
        say("Warning: That run lends only its actor. While the critics are new, the policy may get much worse.")
    if footing and footing.experience:
        plan = replace(plan, before=int(footing.experience["experience.count"]))
    rows, width = data.rows + plan.before + plan.steps, 2 * len(schema.features) + len(schema.encoded_actions)
    check_size(rows, width, 12 * width * rows)

    if plan.workers and (device not in (None, "cpu") or compile not in ("auto", "off")):
        raise InputError("The workers of a3c run eagerly on the CPU, so leave out --device and --compile.")
    updates = updates_by(plan.steps, plan, method)
    is_plain = plan.workers or not method.compiles
    runtime = Runtime() if is_plain else choose_runtime(device, "auto", compile, 0 if on_policy(method) else updates)
    method = replace(method, source=method.source.settled(runtime)).changed({"steps": updates})
    record = PolicyRecord(
        method=method.name,
        data=data,
        env=env,
        model_based=method.model_based,
        settings=method.values(),
        members=members,
        schema=schema,
        runtime=runtime,
        episodes=int(episodes),
        reference_scores=tasks.reference_scores(env),
        online=plan,
    )
    if footing is not None:
        earlier = footing.record
        record = replace(
            record,
            init=str(footing.earlier.path),
            reward_function=earlier.reward_function,
            terminal_function=earlier.terminal_function,
            reference_scores=earlier.reference_scores if earlier.own_reference else record.reference_scores,
            own_reference=earlier.own_reference,
            relabelled=earlier.relabelled,
        )
    if not method.model_based:
        return record
    return replace(record, ensemble=_model_record(record, method, footing, dynamics_steps, device))


def _model_record(
    record: PolicyRecord, method: Method, footing: Footing | None, steps: int | None, device: str | None
) -> DynamicsRecord:
    """How the model is trained in each round."""
    model, logs = (footing.earlier.model, footing.logs) if footing else (None, None)
    kind = kind_for(method, None, logs, model) if logs else Ensemble
    wanted = {"steps": MODEL_UPDATES if steps is None else steps, "figures": False}
    settings = {name: value for name, value in wanted.items() if name in kind.Config().hints()}
    if footing and model:
        settings = model.continued(kind.Config(), settings).values()
        if logs:
            footing.earlier.recall_rows(logs)
    kind.Config().changed(settings)
    return DynamicsRecord(
        model=name_of(kind),
        settings=settings,
        seed=record.members[0].seed,
        runtime=choose_runtime(device, "auto", "off", 0),
        data=record.data,
        init=record.init if model else None,
    )
