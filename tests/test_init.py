"""Starting from an earlier run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leadline
from leadline.data import marks
from leadline.data.pieces import joined, rows_of
from leadline.data.scaling import Affine
from leadline.dynamics.fitting import split
from leadline.dynamics.plant.checks import responses
from leadline.dynamics.plant.log import Log
from leadline.engine.record import Candidate
from leadline.engine.run_folder import RunFolder
from leadline.engine.trainer import Trainer
from tests.helpers import ORACLE, TINY, TINY_ENSEMBLE
from tests.test_plant_model import loop as plant_logs
from tests.test_resume import check_same_bits
from tests.test_stored import DATA as STORED_DATA

STORED = Path(__file__).parent / "stored"
QUICK = ORACLE | {"figures": False}
MOPO = ORACLE | {"dynamics_steps": 50, "rollout_rows": 50, "lanes": 10, "batch_size": 32}


def cart(gain=1.0, rows=600, seed=0, names=("place", "speed")):
    """Random pushes add `gain` times their size to the speed, in episodes of 20 rows."""
    rng = np.random.default_rng(seed)
    pushes, states = rng.uniform(-1, 1, (rows, 1)), np.zeros((rows, 2))
    after = states.copy()
    for row in range(rows):
        states[row] = rng.normal(size=2) if row % 20 == 0 else after[row - 1]
        after[row] = states[row] @ [[0.9, -0.2], [0.2, 0.8]] + [0, gain * pushes[row, 0]]
    ends = np.arange(rows) % 20 == 19
    return leadline.Dataset(
        states, pushes, -np.abs(states[:, 0]), None, ends, after, observation_names=names, action_bounds=([-1], [1])
    )


def found_gain(run):
    pushed, pulled = leadline.load_dynamics(run).predict(np.zeros((2, 2)), [[0.5], [-0.5]]).next_observations
    return (pushed - pulled)[1]


def contents(run):
    return {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return leadline.train_dynamics(cart(), tmp_path_factory.mktemp("model"), steps=400, **ORACLE | TINY_ENSEMBLE)


@pytest.fixture(scope="module")
def policy(model, tmp_path_factory):
    options = MOPO | TINY | {"steps": 100, "seeds": 2, "limit": "speed < 3"}
    return leadline.train("mopo", cart(), tmp_path_factory.mktemp("policy"), model, **options)


@given(st.integers(0, 200), st.integers(100, 300), st.booleans())
def test_rows_are_recognised_wherever_they_turn_up_even_if_single_ones_repeat(first, count, finite):
    rng = np.random.default_rng(first)
    columns = rng.integers(2, size=(500, 2)).astype(float) if finite else rng.normal(size=(500, 2))
    whole = leadline.Dataset(columns[:, :1], columns[:, 1:], np.zeros(500), repair=False)
    rows = first + np.arange(count)
    found = np.flatnonzero(marks.within(whole, marks.marks_of(rows_of(whole, rows))))
    assert np.isin(rows, found).all()
    assert len(found) <= count + (48 if finite else 0)


def test_some_rows_of_a_dataset_keep_their_steps_and_end_where_it_is_cut():
    data = cart(rows=100)
    part = rows_of(data, rows := np.r_[5:30, 50:65])
    assert part.lengths.tolist() == [15, 10, 10, 5]
    assert np.array_equal(part.next_observations, data.next_observations[rows])
    assert joined([part, data]).lengths.tolist() == [15, 10, 10, 5, 20, 20, 20, 20, 20]


def test_a_scale_is_kept_unless_it_was_constant_or_is_far_off():
    earlier, own = Affine(np.r_[0.0, 5, 0], np.r_[1.0, 0, 1]), Affine(np.r_[3.0, 6, 300], np.r_[2.0, 0, 2])
    kept = own.kept_as(earlier)
    assert (kept.shift.tolist(), kept.scale.tolist()) == ([0, 6, 300], [1, 0, 2])


def test_a_model_keeps_its_scaling_learns_the_change_and_leaves_the_earlier_run_alone(model, tmp_path):
    before, data = contents(model), cart(1.5, 200, seed=1)
    run = leadline.train_dynamics(data, tmp_path / "run", init=model, steps=300, batch_size=64, **QUICK)
    old, new = leadline.load_dynamics(model), leadline.load_dynamics(run)
    assert contents(model) == before
    assert new.inputs.to_json() == old.inputs.to_json() and new.outputs.to_json() == old.outputs.to_json()
    assert (found_gain(model), found_gain(run)) == pytest.approx((1, 1.5), abs=0.1)
    assert new.trained_on == data.fingerprint and not np.array_equal(new.stretch, old.stretch)

    barely = leadline.train_dynamics(data, tmp_path / "barely", init=model, steps=1, rate=0, **QUICK)
    assert found_gain(barely) == pytest.approx(found_gain(model), abs=1e-3)


def test_no_row_that_an_ancestor_learned_from_is_held_out(model, tmp_path):
    run, learned = model, set(split(cart(), 0)[0] + 200)
    data = joined([cart(rows=200, seed=1), cart()])
    for generation in (1, 2):
        run = leadline.train_dynamics(data, tmp_path / str(generation), generation, init=run, steps=1, **QUICK)
        held_out = leadline.load_dynamics(run).checked_rows
        assert learned.isdisjoint(held_out) and np.count_nonzero(held_out < 200) >= 20
        learned = set(range(len(data))) - set(held_out)
    with pytest.raises(leadline.InputError, match="none is left"):
        leadline.train_dynamics(rows_of(cart(), split(cart(), 0)[0]), tmp_path / "all", init=model)


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        (("place", "pace"), {}, "only the run in --init has 'speed', and only the data has 'pace'"),
        (("speed", "place"), {}, r"in the order \['place', 'speed'\]"),
        (("place", "speed"), {"width": 8}, "width of 32"),
        (("place", "speed"), {"members": 9}, "3 at most"),
        (("place", "speed"), {"model": "plant"}, "gaussian, not plant"),
    ],
)
def test_what_does_not_match_is_refused_by_name_before_a_run_starts(names, settings, message, model, tmp_path):
    with pytest.raises(leadline.InputError, match=message):
        leadline.train_dynamics(cart(seed=1, names=names), tmp_path / "run", init=model, **settings)
    assert not (tmp_path / "run").exists()


def test_a_policy_starts_from_the_earlier_one_of_its_seed_and_keeps_its_limits(policy, tmp_path):
    data, still = cart(seed=1), {"actor_rate": 0, "steps": 50, "seed": 1}
    for method, options in (("morel", MOPO), ("cql", ORACLE)):
        run = leadline.train(method, data, tmp_path / method, init=policy, **options | still)
        actions = [leadline.load_policy(*each).act(data.observations) for each in ((run, 0), (policy, 1), (policy, 0))]
        assert np.array_equal(actions[0], actions[1]) and not np.allclose(actions[0], actions[2])
    assert leadline.load_policy(tmp_path / "morel").schema.limits == ("speed < 3",)
    with pytest.raises(leadline.InputError, match="nothing that td3-bc"):
        leadline.train("td3-bc", data, tmp_path / "other", init=policy)


def test_it_resumes_to_the_same_bits_without_the_earlier_run(policy, tmp_path, monkeypatch):
    earlier, data, options = shutil.copytree(policy, tmp_path / "earlier"), cart(seed=1), MOPO | {"steps": 50}
    whole = leadline.train("mopo", data, tmp_path / "whole", init=earlier, **options)
    advance, calls = Trainer.advance, iter([0])

    def advance_or_stop(self, updates):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return advance(self, updates)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", advance_or_stop)
        leadline.train("mopo", data, tmp_path / "cut", init=earlier, **options)
    shutil.rmtree(earlier)
    check_same_bits(leadline.resume(tmp_path / "cut", data), whole)


@pytest.mark.parametrize("name", ["format-1", "format-2/mopo", "format-3/mopo"])
def test_runs_of_earlier_formats_can_be_started_from_and_their_rows_are_found(name, tmp_path):
    x = np.random.default_rng(0).uniform(-1.5, 1.5, 100)
    data = joined([leadline.Dataset(np.c_[x, x * x], x + 1.5, -np.abs(x)), STORED_DATA])
    run = leadline.train("mopo", data, tmp_path / "run", init=STORED / name, actor_rate=0, steps=50, **MOPO)
    assert leadline.load_policy(run).act([0.5, 0.25]) == pytest.approx(
        leadline.load_policy(STORED / name).act([0.5, 0.25]), abs=1e-5
    )
    with pytest.raises(leadline.InputError, match="pretrained on all"):
        leadline.evaluate(run, data=STORED_DATA)


def test_the_judge_starts_from_nothing_and_sees_only_new_rows(model, tmp_path, monkeypatch):
    monkeypatch.setattr("leadline.scripts.auto.candidates_for", only_mopo)
    new = cart(rows=200, seed=1)
    run = leadline.auto(data := joined([cart(), new]), tmp_path / "run", steps=50, init=model, device="cpu")
    assert leadline.load_dynamics(run).ancestors == [leadline.load_dynamics(model).digest]
    assert leadline.load_dynamics(run.path / "judge").ancestors == []
    assert RunFolder(run.path / "judge").record.data.rows == 200
    assert run.summary["logs"]["estimate"] == pytest.approx(new.returns.mean())
    assert leadline.evaluate(run, data=data)["logs"] == run.summary["logs"]
    for judge, message in ((model, "started from it"), (run.path / "dynamics", "must start from nothing")):
        with pytest.raises(leadline.InputError, match=message):
            leadline.evaluate(run, data=data, judge=judge)
    with pytest.raises(leadline.InputError, match="pretrained on all"):
        leadline.auto(cart(), tmp_path / "same", init=model)


def only_mopo(data, steps):
    return {"bc": Candidate({"steps": steps} | TINY, {}), "mopo": Candidate({"steps": steps} | TINY, {})}


def test_variants_get_codes_between_which_a_new_one_is_placed(cli):
    for number, gain in enumerate((0.5, 1.5, 1.25)):
        data = cart(gain, 600 if number < 2 else 100, number)
        arrays = ("observations", "actions", "rewards", "timeouts", "next_observations")
        np.savez(f"{number}.npz", **{name: getattr(data, name) for name in arrays})
    small = "--batch-size 64 --no-figures --device cpu --compile off"
    shape = "--width 32 --depth 2 --members 2 --elites 2"
    assert cli(f"dynamics 0.npz 1.npz --variants --out both --steps 600 {shape} {small}")[0] == 0
    assert cli(f"dynamics 2.npz --init both --out new --steps 1 --rate 0 {small}")[0] == 0
    assert json.loads(Path("new/summary.json").read_text())["code"] == pytest.approx([0.25, 0.75], abs=0.08)
    assert found_gain("new") == pytest.approx(1.25, abs=0.08)

    Path("both/summary.json").unlink()
    assert cli("resume both")[0] == 0
    status, _, said = cli("dynamics 0.npz --variants --out one")
    assert status == 2 and "two or more" in said


def steady_gain(run, data):
    """What a lasting step of 1 in the valve adds to the level. It is truly 2."""
    model = leadline.load_dynamics(run)
    log = Log(data, model.scale)
    return (
        responses(log, model.network(), np.arange(100, 400), 60)[0, -1].mean() * log.scale.scale[0] / log.scale.scale[2]
    )


def with_half_the_gain(data):
    data.actions = 2 * data.actions
    data.schema = data.bounded(None, None)
    return data


def test_a_plant_keeps_what_quiet_new_logs_cannot_show_and_follows_what_they_can(tmp_path):
    lively = plant_logs(rows=3000, dither=0.1)
    first = leadline.train_dynamics(lively, tmp_path / "first", figures=False)
    quiet = rows_of(plant_logs(rows=3100), np.arange(3020, 3100))
    again = leadline.train_dynamics(quiet, tmp_path / "again", init=first, figures=False)
    assert steady_gain(again, lively) == pytest.approx(2, rel=0.1)

    weaker = with_half_the_gain(plant_logs(rows=1500, dither=0.2))
    changed = leadline.train_dynamics(weaker, tmp_path / "changed", init=first, figures=False)
    assert steady_gain(changed, weaker) == pytest.approx(1, rel=0.1)
    assert leadline.load_dynamics(changed).scale.to_json() == leadline.load_dynamics(first).scale.to_json()

    both = leadline.train_dynamics([lively, weaker], tmp_path / "both", variants=True, figures=False)
    another = with_half_the_gain(plant_logs(rows=500, dither=0.15))
    new = leadline.train_dynamics(another, tmp_path / "new", init=both, figures=False)
    assert new.summary["code"][1] > 0.8
