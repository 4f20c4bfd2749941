"""Settings: every one that is accepted takes effect, whether it comes from a flag, a file or a run's record."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import leadline
from leadline.engine.config import Config
from leadline.engine.population import Settings
from leadline.engine.run_folder import RunFolder
from leadline.jobs.methods import built_in, suited_to
from tests.helpers import TINY, slider_arrays, slider_data, small_trainer
from tests.test_methods import VARIANTS, small

# These files handle every setting alike, to check or copy it.
BOOKKEEPING = {"config.py", "population.py", "dataclasses.py", "module.py"}
CASES = [(*variant, {}) for variant in VARIANTS]
CASES += [("a2c", False, {"form": "halt"}), ("a2c", True, {"real_share": 1}), ("cem", False, {"form": "halt"})]


@pytest.mark.parametrize(("name", "discrete", "settings"), CASES)
def test_a_setting_is_either_read_or_declared_ignored(name, discrete, settings, model_for, monkeypatch):
    method, read = built_in(name).changed(settings), set()
    dynamics = leadline.load_dynamics(model_for(method, discrete)) if method.model_based else None

    settings = small(name, discrete, **settings)

    def recording(fetch):
        def record(self, attribute):
            if Path(sys._getframe(1).f_code.co_filename).name not in BOOKKEEPING:
                read.add(attribute)
            return fetch(self, attribute)

        return record

    monkeypatch.setattr(Config, "__getattribute__", recording(object.__getattribute__), raising=False)
    monkeypatch.setattr(Settings, "__getattr__", recording(Settings.__getattr__))
    trainer = small_trainer(name, discrete, ensemble=dynamics, seeds=1, **settings)
    trainer.advance(1)
    trainer.learner.deployed()(trainer.learner.step.new_zeros(1, 1, trainer.learner.space.observations).float())
    monkeypatch.undo()
    unread, declared = method.hints().keys() - read, method.ignored_on(slider_data(discrete=discrete).schema)
    # A method with no pessimism reads its measure only to log it.
    assert unread - {"uncertainty"} == declared - {"uncertainty"}


@pytest.mark.parametrize(
    ("name", "discrete", "options", "flag"),
    [
        ("cql", True, {"cloning": 0.5}, "--cloning"),
        ("cql", True, {"sweep": {"actor-rate": [0.1, 0.2]}}, "--actor-rate"),
        ("bcq", False, {"threshold": 0.1}, "--threshold"),
        ("mppi", False, {"form": "halt", "sweep": {"penalty": [1, 2]}}, "--penalty"),
        ("a2c", False, {"real_share": 1, "horizon": 3}, "--horizon"),
        ("combo", False, {"uncertainty": "epistemic"}, "--uncertainty"),
    ],
)
def test_an_ignored_setting_is_refused(name, discrete, options, flag, tmp_path):
    with pytest.raises(leadline.InputError, match=f"{flag} has no effect on {name}"):
        leadline.train(name, slider_data(discrete=discrete), tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_runs_own_settings_can_be_given_again(tmp_path):
    data = slider_data(discrete=True)
    settings = leadline.train("cql", data, tmp_path / "a", preset="paper", steps=1, **TINY).members[0]["settings"]
    assert leadline.train("cql", data, tmp_path / "b", preset="paper", **settings).members[0]["settings"] == settings


def test_a_file_gives_the_same_run_as_flags_which_override_it(cli):
    Path("log.csv").write_text("x,y,u\n" + "".join(f"{row % 11},{row % 5},{row % 7}\n" for row in range(150)))
    Path("a.toml").write_text(
        'preset = "paper"\nsteps = 999\nbatch-size = 8\nlayer_norm = true\nstandardise = false\nout = "a"\n'
        'observations = ["x", "y"]\nactions = "u"\nreward = "-x"\naction_low = -1e-5\n[sweep]\nexpectile = [0.6, 0.8]'
    )
    assert cli("train iql log.csv --config a.toml --steps 2 --width 4")[0] == 0
    flags = "--preset paper --steps 2 --width 4 --batch-size 8 --layer-norm --no-standardise --sweep expectile=0.6,0.8"
    reading = "--observations x y --actions u --reward -x --action-low -0.00001"
    assert cli(f"train iql log.csv --out b {flags} {reading}")[0] == 0
    assert RunFolder(Path("a")).record == RunFolder(Path("b")).record


@pytest.mark.parametrize(
    ("text", "message"), [("steps = ", "not TOML"), ("stepz = 1", "stepz"), ("[model]\nwidth = 1", "table [model]")]
)
def test_a_mistake_in_the_file_is_named(cli, text, message):
    Path("a.toml").write_text(text)
    status, out, err = cli("train bc logs.npz --out a --config a.toml")
    assert status == 2 and message in out + err


def test_data_may_be_several_paths(cli):
    np.savez("more.npz", **slider_arrays(300, skill=1))
    assert cli("train bc logs.npz more.npz --out a --steps 1")[0] == 0
    assert RunFolder(Path("a")).record.data.rows == 500


def damaged(content):
    """Copies of a JSON value, each with one part of it replaced or gone."""
    yield from (junk for junk in (None, "junk", -1, 0, [], {}) if junk != content)
    if isinstance(content, dict):
        for key, value in content.items():
            yield {other: each for other, each in content.items() if other != key}
            yield from (content | {key: each} for each in damaged(value))
    elif isinstance(content, list) and content:
        yield from ([each, *content[1:]] for each in damaged(content[0]))


def test_a_damaged_record_gives_a_message_and_no_traceback(cli):
    assert cli("train bc logs.npz --out a --steps 1 --width 4 --history 1")[0] == 0
    Path("a/summary.json").unlink()
    variants, statuses = list(damaged(json.loads(Path("a/config.json").read_text()))), set()
    for content in variants[::7]:
        Path("a/config.json").write_text(json.dumps(content))
        statuses |= {cli(line)[0] for line in ("resume a", "evaluate a --env Slider-v0 --episodes 1")}
        Path("a/summary.json").unlink(missing_ok=True)
    assert statuses == {0, 2}


def test_a_plants_defaults_give_way_to_whatever_the_user_chose():
    data, names = slider_data(), ("real_share", "cloning", "threshold", "discount")
    wanted = built_in("morel").in_plant(data)
    own = replace(built_in("morel").changed({"cloning": 0.7}), name="own")
    found = suited_to(own, data, plant=True, given=["threshold"]).values()
    assert [found[name] for name in names] == [wanted["real_share"], 0.7, 5, wanted["discount"]]
