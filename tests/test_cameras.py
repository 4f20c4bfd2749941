"""Learning from frames, from the encoder to the export."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import leadline
from leadline import Dataset, InputError, load_dataset
from leadline.dynamics.diagnostics import auroc
from leadline.dynamics.fitting import split
from leadline.dynamics.latent.settling import Settling
from leadline.dynamics.latent.training import train_encoder
from leadline.engine.run_folder import RunFolder
from leadline.jobs import judges, seeing
from leadline.jobs.seeing import encoder_of, seen_by
from leadline.reports.records import RunView
from tests.helpers import ORACLE, TINY_ENSEMBLE
from tests.puck import LENGTH, Puck, drawn, flat, puck_arrays

QUICK = ORACLE | {"encoder_steps": 20, "steps": 50, "width": 16}
PLACES = np.random.default_rng(5).uniform(-0.9, 0.9, (50, 2))


def logs(folder, episodes, seed=0):
    np.savez(path := folder / f"logs{seed}.npz", **flat(puck_arrays(episodes, seed)))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("puck")
    options = ORACLE | TINY_ENSEMBLE | {"steps": 400, "figures": True, "encoder_steps": 500, "latents": 6}
    return leadline.train_dynamics(logs(folder, 60), folder / "model", **options)


@pytest.fixture(scope="module")
def data(model):
    return model.path.parent / "logs0.npz"


@pytest.fixture(scope="module")
def mopo(model, data):
    options = ORACLE | {"steps": 600, "width": 32, "batch_size": 128, "discount": 0.8, "horizon": 3, "episodes": 5}
    return leadline.train("mopo", data, model.path.parent / "mopo", model, env="Puck-v0", **options)


def final_place(controller, seed):
    env = Puck()
    env.reset(seed=seed)
    controller.reset()
    for _ in range(12):
        env.step(controller.act(env.render()))
    return env.place


def test_the_model_imagines_the_next_frame(model):
    dynamics, actions = leadline.load_dynamics(model), -np.sign(PLACES)
    forecast = dynamics.predict(drawn(PLACES), actions)
    red = dynamics.draw(forecast.next_observations)[:, 0, ..., 0].reshape(len(PLACES), -1)
    found = np.linspace(-1.5, 1.5, 64)[np.stack(np.divmod(red.argmax(1), 64)[::-1], 1)]
    assert np.median(np.abs(found - (PLACES + 0.2 * actions))) < 0.07
    assert np.median(np.abs(forecast.rewards + np.linalg.norm(PLACES + 0.2 * actions, axis=1))) < 0.07
    assert all(check.passed for check in dynamics.checks if "encoder" in check.name)
    assert "trust/0_imagined_frames" in RunView("", RunFolder(model.path)).figures()


def test_a_policy_learns_from_frames_and_is_scored_on_them(mopo, data):
    assert load_dataset(data).returns.mean() < -13 and mopo.members[0]["return"] > -6
    assert leadline.evaluate(mopo, "WatchedPuck-v0", episodes=5)["members"][0]["return"] == mopo.members[0]["return"]
    policy = leadline.load_policy(mopo)
    assert np.linalg.norm(final_place(policy.controller(), 0)) < 0.3
    with pytest.raises(InputError, match="controller"):
        policy.act(drawn([0, 0]))
    with pytest.raises(InputError, match="must be uint8"):
        policy.controller().act(drawn([0, 0]) / 255)


@pytest.mark.parametrize("change", ["moved camera", "new object"])
def test_strange_frames_are_uncertain_and_halt(model, mopo, change):
    def changed(frames):
        if change == "moved camera":
            return frames[:, 8:-8, 8:-8]
        return np.where((np.indices(frames.shape[1:3]) // 4 == 1).all(0)[..., None], np.uint8(200), frames)

    dynamics, policy, familiar = leadline.load_dynamics(model), leadline.load_policy(mopo), drawn(PLACES / 2)
    usual, strange = (dynamics.predict(each, 0 * PLACES, "disagreement") for each in (familiar, changed(familiar)))
    assert auroc(usual.uncertainty, strange.uncertainty) > 0.95
    assert policy.outside_data(changed(familiar)).all() and not policy.outside_data(familiar).any()
    (controller := policy.controller()).act(changed(familiar)[0])
    assert controller.hand_back

    rows = flat(puck_arrays(seed=3))
    halted = []
    for frames in (rows["observations"], changed(rows["observations"])):
        other = Dataset(frames, rows["actions"], rows["rewards"], timeouts=rows["timeouts"])
        env = leadline.learned_env(model, other, num_envs=50, form="halt", anywhere=True)
        env.reset(seed=0)
        halted.append(env.step(0 * PLACES)[4]["halted"].mean())
    assert halted[0] < 0.1 and halted[1] > 0.8


def test_a_planner_makes_for_a_goal_image(model, data, tmp_path):
    run = leadline.train("cem", data, tmp_path / "cem", model, steps=50, width=16, horizon=4, **ORACLE)
    for seed, goal in enumerate([[0.6, -0.5], [-0.5, 0.7]]):
        controller = leadline.load_policy(run).with_goal(drawn(goal)).controller()
        assert np.linalg.norm(final_place(controller, seed) - goal) < 0.2


def test_the_judge_finds_it_better_and_holds_out_what_the_encoder_did(mopo, data, monkeypatch):
    for name, value in {"steps": 400, "width": 32, "depth": 2}.items():
        monkeypatch.setitem(judges.JUDGE, name, value)
    found = leadline.evaluate(mopo, data=data)
    assert found["members"][0]["verdict"] == "better"
    assert np.array_equal(split(load_dataset(data), 0)[1], split(load_dataset(data), 7)[1])
    with pytest.raises(InputError, match="only a run that was trained on them"):
        leadline.evaluate(Puck(), data=data)


def test_the_encoder_learns_nothing_from_held_out_frames():
    rows = flat(puck_arrays())
    arrays = rows["actions"], rows["rewards"], None, rows["timeouts"]
    first = load_dataset(Dataset(rows["observations"], *arrays), encoder_steps=5)
    held_out = split(first, 0)[1]
    inner = held_out[np.isin(held_out - 1, held_out) & np.isin(held_out + 1, held_out)]
    rows["observations"][inner] = 255
    second = load_dataset(Dataset(rows["observations"], *arrays), encoder_steps=5)
    encoders = [train_encoder(each, 0, lambda *_: None) for each in (first, second)]
    assert encoders[0].same_as(encoders[1]) and encoders[0].about.explained != encoders[1].about.explained


@pytest.mark.parametrize("stage", ["encoder", "policy"])
def test_a_run_resumes_exactly(tmp_path, monkeypatch, stage):
    def interrupt(*_):
        raise KeyboardInterrupt

    path = logs(tmp_path, 6)
    whole = leadline.train("bc", path, tmp_path / "whole", **QUICK)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if stage == "encoder":
            patch.setattr(seeing, "train_encoder", interrupt)
        leadline.train("bc", path, tmp_path / "broken", callback=interrupt, **QUICK)
    resumed = leadline.resume(tmp_path / "broken")
    first, second = (leadline.load_policy(run).controller().act(drawn(PLACES)) for run in (whole, resumed))
    assert np.array_equal(first, second)


@pytest.mark.parametrize(("suffix", "options"), [(".onnx", {"images": ["observations"]}), (".pt2", {"history": 0})])
def test_the_export_takes_frames_as_the_controller_does(tmp_path, suffix, options):
    run = leadline.train("bc", logs(tmp_path, 6), tmp_path / "run", **QUICK | options)
    path, controller = leadline.export(run, tmp_path / f"policy{suffix}"), leadline.load_policy(run).controller()
    places = puck_arrays(3)["places"].transpose(1, 0, 2)[:4]
    if suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        state = np.zeros((3, session.get_inputs()[-1].shape[1]))
    else:
        module, state = torch.export.load(path).module(), torch.zeros(3, 13, dtype=torch.float64)
    for place in places:
        row = {"observations": drawn(place), "vectors": place}
        if suffix == ".onnx":
            actions, _, state = session.run(None, row | {"applied": np.nan * place, "state": state})
        else:
            actions, _, state = module(torch.tensor(drawn(place)), state)
        assert np.allclose(actions, controller.act(row), atol=0.01)


def test_fine_tuning_keeps_the_encoder_of_several_variants(tmp_path):
    paths, options = [logs(tmp_path, 6, seed) for seed in range(3)], ORACLE | {"figures": False, "steps": 50}
    first = leadline.train_dynamics(
        paths[:2], tmp_path / "first", variants=True, encoder_steps=20, **TINY_ENSEMBLE | options
    )
    second = leadline.train_dynamics(paths[2], tmp_path / "second", init=first, **options)
    assert encoder_of(second).same_as(encoder_of(first))
    shutil.rmtree(first)
    assert np.isfinite(leadline.load_dynamics(second).predict(drawn(PLACES), PLACES).rewards).all()
    with pytest.raises(InputError, match="learned from all of these rows"):
        held_out = split(load_dataset(paths[2]), 0)[1]
        rows = {key: np.delete(values, held_out, 0) for key, values in flat(puck_arrays(6, 2)).items()}
        del rows["state"]
        leadline.train_dynamics(Dataset(**rows), tmp_path / "third", init=second, **options)


def test_settling_leads_back_to_a_ring_and_not_along_it():
    torch.manual_seed(0)
    angles = torch.linspace(0, 2 * np.pi, 1000)
    ring, settling = 0.4 * torch.stack([angles.cos(), angles.sin(), 0 * angles], 1), Settling(3)
    settling.fit(ring, 0.03, 500)
    assert settling(ring[None]).norm(dim=-1).mean() < 0.005
    assert (1.1 * ring + settling(1.1 * ring[None]) - ring).norm(dim=-1).mean() < 0.025  # From 0.04.


@pytest.mark.parametrize("method", ["rambo", "mobile"])
def test_methods_that_reach_into_the_model_train_on_frames(model, data, tmp_path, method):
    run = leadline.train(method, data, tmp_path / "run", model, steps=50, width=16, batch_size=32, **ORACLE)
    assert not run.members[0]["diverged"] and leadline.load_policy(run).controller().act(drawn(PLACES)).std() > 0


def test_speeds_are_the_moves_since_the_last_frame(model, data):
    seen = seen_by(load_dataset(data), encoder_of(model))
    latents, speeds = np.split(seen.observations[:, :-1].reshape(60, LENGTH, -1), 2, -1)
    assert not speeds[:, 0].any() and np.array_equal(speeds[:, 1:], np.diff(latents, axis=1)) and speeds.any()
    assert np.array_equal(seen.next_observations[1 : LENGTH - 1], seen.observations[2:LENGTH])
    assert seen.fingerprint == load_dataset(data, latents=6).fingerprint


def test_a_pretrained_network_stays_frozen_and_goes_with_the_run(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    network = transformers.ViTModel(transformers.ViTConfig(**sizes))
    network.save_pretrained(folder := tmp_path / "vit")
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}')
    run = leadline.train("bc", logs(tmp_path, 6), tmp_path / "run", encoder=str(folder), **QUICK)
    shutil.rmtree(folder)
    policy, frames = leadline.load_policy(run), torch.rand(2, 1, 64, 64, 3)
    expected = network.eval()(2 * frames[:, 0].permute(0, 3, 1, 2) - 1, interpolate_pos_encoding=True)
    assert torch.allclose(policy.encoder.pretrained(255 * frames), expected.last_hidden_state.flatten(1), atol=1e-4)
    assert policy.controller().act(drawn(PLACES)).std() > 0
    with pytest.raises(InputError, match="cannot be used"):
        leadline.train("bc", tmp_path / "logs0.npz", tmp_path / "other", encoder=str(tmp_path), **QUICK)
    assert not (tmp_path / "other").exists()
