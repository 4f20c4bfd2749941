import ast
import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import torch

import leadline
from leadline.engine.run_folder import RunFolder
from leadline.evaluation.simulator import FIRST_SEED
from leadline.jobs.methods import METHODS
from leadline.scripts.cli import COMMANDS
from tests.helpers import ORACLE, TINY, slider_data

ROOT = Path(__file__).parents[1]
SMALL = "--steps 50 --width 8 --device cpu"


def test_one_command_goes_from_a_file_to_a_policy_and_its_model(cli):
    status, out, _ = cli(f"train mopo logs.npz --out a --dynamics-steps 50 --seeds 2 --sweep penalty=1,2 {SMALL}")
    assert status == 0 and "mopo penalty=2" in out and "share one ensemble" in out
    summary = json.loads(Path("a/summary.json").read_text())
    assert (summary["method"], summary["steps"]) == ("mopo", 50)
    assert 0 < 4 * 50 / summary["updates_per_second"] < summary["seconds"]
    members = [(each["settings"]["penalty"], each["seed"], each["return"]) for each in summary["members"]]
    assert members == [(1, 0, None), (1, 1, None), (2, 0, None), (2, 1, None)]

    assert cli(f"train morel logs.npz --out b --dynamics a --env Slider-v0 {SMALL}")[0] == 0
    forecasts = [leadline.load_dynamics(run).predict([0.5, 0.25], [6]) for run in "ab"]
    assert forecasts[0].rewards == forecasts[1].rewards
    status, out, _ = cli("evaluate a --env Slider-v0 --episodes 3 --json")
    assert [len(member["returns"]) for member in json.loads(out)["members"]] == [3] * 4


def test_flags_override_a_preset(cli):
    assert cli(f"train sac logs.npz --out a --preset paper --cloning 0.5 --layer-norm {SMALL}")[0] == 0
    settings = json.loads(Path("a/config.json").read_text())["settings"]
    assert [settings[name] for name in ("entropy_backup", "cloning", "layer_norm", "steps")] == [1, 0.5, True, 50]


def test_a_formula_may_start_with_a_minus_and_names_stay_text(cli):
    Path("log.csv").write_text("[bold]x :smile:,u\n" + "".join(f"{row},{row % 3}\n" for row in range(100)))
    arguments = "--observations", "[bold]x :smile:", "--reward", "-u"
    found = json.loads(cli("inspect log.csv --json --actions u", *arguments)[1])
    keys = "rows", "episodes", "terminals", "observation_dim", "action_dim", "mean_return"
    assert [found[key] for key in keys] == [100, 1, 0, 1, 1, -99]
    assert "[bold]x :smile:" in cli("inspect log.csv --actions u", *arguments)[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train mopp logs.npz --out a", "Did you mean 'mopo'"),
        ("train bc nothing.npz --out a", "no such file"),
        ("train bc logs.npz --out logs.npz", "never overwritten"),
        ("train bc logs.npz --out .", "never overwritten"),
        ("train bc logs.npz --out logs.npz/a", "Not a directory"),
        ("train bc logs.npz --out a --steps 0", "steps must be a whole number, at least 1"),
        ("train bc logs.npz --out a --seeds 0", "members"),
        ("train bc logs.npz --out a --penalty 1", "penalty"),
        ("train bc logs.npz --out a --device tpu", "not available"),
        ("train bc logs.npz --out a --dynamics b", "uses no model"),
        ("train mopo logs.npz --out a --dynamics b", "no trained ensemble"),
        ("train mopo logs.npz --out a --sweep penalty", "penalty=0.5,1,2"),
        ("train mopo logs.npz --out a --discount nan", "discount must be"),
        ("train mopo logs.npz --out a --env Hopper-v5", "11 observations and 3 continuous actions, but the data has 2"),
        ("train mopo logs.npz --out a --env Hoper-v5", "cannot be made"),
        ("dynamics logs.npz --out a --members 3", "5 elites among 3"),
        ("collect Slider-v0 --out logs.npz", "never overwritten"),
        ("evaluate .", "no config.json"),
        ("resume a", "no config.json"),
    ],
)
def test_a_mistake_exits_with_2_before_anything_is_written(cli, line, message):
    status, out, err = cli(line)
    assert (status, out) == (2, "") and message in err
    assert [path.name for path in Path().iterdir()] == ["logs.npz"]


def test_help_lists_the_commands_and_methods_without_torch():
    code = "import sys; from leadline.scripts.cli import main; main(['--help']); main(['train', '--help'])"
    out = subprocess.check_output([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], text=True)
    assert all(f"\n  {name} " in out for name in [*COMMANDS, *METHODS])


@pytest.mark.parametrize("command", [*sorted(COMMANDS.keys() - {"train"}), "train morel"])
def test_each_command_has_help(cli, command):
    status, out, _ = cli(f"{command} --help")
    assert status == 0 and f"leadline {command}" in out


def test_a_missing_extra_is_named(tmp_path):
    (tmp_path / "log.csv").write_text("x\n1\n")
    code = "import sys; sys.modules['duckdb'] = None; from leadline.scripts.cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", code, "inspect", tmp_path / "log.csv"], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install '.[tables]'" in done.stderr


def test_a_policy_refuses_what_it_cannot_act_on(tmp_path):
    policy = leadline.load_policy(leadline.train("bc", slider_data(), tmp_path, steps=1, **ORACLE | TINY))
    for observations, message in (([[0, 0], [0, np.nan]], "row 1, column 1"), ([0, 0, 0], r"must be \(2,\)")):
        with pytest.raises(leadline.InputError, match=message):
            policy.act(observations)


def test_a_known_environment_is_recorded_as_outside_knowledge(tmp_path):
    data = leadline.collect("InvertedPendulum-v5", tmp_path / "logs.hdf5", rows=200)
    run = leadline.train("mopo", data, tmp_path / "run", env="InvertedPendulum-v5", steps=1, dynamics_steps=1, **ORACLE)
    assert json.loads((run.path / "config.json").read_text())["outside_knowledge"] == ["termination rule"]


@pytest.mark.parametrize(("env", "probability"), [("Slider-v0", 1 / 6), ("DiscreteSlider-v0", 1 / 3)])
def test_collect_writes_d4rls_layout(env, probability, tmp_path):
    data = leadline.collect(env, tmp_path / "a.hdf5", rows=105)
    with h5py.File(tmp_path / "a.hdf5") as file:
        assert np.exp(file["infos/action_log_probs"][:]) == pytest.approx([probability] * 105)
        assert np.flatnonzero(file["timeouts"][:]).tolist() == [*range(9, 100, 10), 104]
        assert file["rewards"][:] == pytest.approx(-np.abs(file["next_observations"][:, 0]))
    again = leadline.collect(env, tmp_path / "b.npz", rows=105)
    assert data.schema == leadline.load_dataset(tmp_path / "b.npz").schema and (data.actions == again.actions).all()

    run = leadline.train("sac", tmp_path / "a.hdf5", tmp_path / "run", steps=1, **ORACLE | TINY)
    own = leadline.collect(env, tmp_path / "c.hdf5", run, rows=100)
    assert (
        np.median(np.abs(own.action_log_probs - leadline.load_policy(run).log_prob(own.observations, own.actions)))
        < 1e-4
    )


@pytest.mark.parametrize("replay", [False, True])
def test_collect_can_learn_online_first(replay, tmp_path):
    returns = leadline.collect(
        "DiscreteSlider-v0", tmp_path / "a.hdf5", "sac", 1500, 1400, replay, device="cpu"
    ).returns
    assert returns[-20:].mean() > -3.5
    assert (returns[:100].mean() < -6) == replay


def test_imports_point_one_way():
    order = ("core", "data", "engine", "dynamics", "policies", "planners", "evaluation", "reports", "jobs", "scripts")
    ranks = {folder: rank for rank, folder in enumerate(order)}
    for folder, rank in ranks.items():
        for path in set((ROOT / folder).rglob("*.py")) - {ROOT / "core/__init__.py", ROOT / "core/__main__.py"}:
            nodes = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Import | ast.ImportFrom)]
            names = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for node in nodes for alias in node.names]
            used = {name.split(".")[1] for name in names if name.startswith("leadline.")} & ranks.keys()
            assert all(ranks[other] < rank for other in used - {folder}), path


def test_a_dataset_is_scored_in_the_environment_that_it_came_from(tmp_path):
    """With no gravity and 3 steps, and with no rule for endings borrowed from the stock task."""
    data = leadline.collect("Pendulum-v1", tmp_path / "logs.npz", rows=200)
    data.env, data.env_arguments, data.env_steps = "Pendulum-v1", {"g": 0.0}, 3
    run = leadline.train("bc", data, tmp_path / "run", env="Pendulum-v1", steps=1, episodes=1, **ORACLE | TINY)
    env, policy, total = gymnasium.make("Pendulum-v1", g=0.0), leadline.load_policy(run), 0
    observation, _ = env.reset(seed=FIRST_SEED)
    for _ in range(3):
        observation, reward, *_ = env.step(policy.act(observation))
        total += reward
    returns = run.members[0]["return"], leadline.evaluate(run, episodes=1)["members"][0]["return"]
    assert returns == pytest.approx((total, total), rel=1e-5)
    assert RunFolder(run.path).record.stock_env is None


def test_a_copy_of_the_logs_is_judged_by_the_runs_own_reward(cli):
    assert cli("dynamics logs.npz --out judge --steps 50 --width 8 --no-figures --reward", "reward + 100")[0] == 0
    assert cli(f"train bc --out a {SMALL} logs.npz --reward", "reward + 100")[0] == 0
    Path("copy.NPZ").write_bytes(Path("logs.npz").read_bytes())
    status, out, _ = cli("evaluate a --data copy.NPZ --action-type continuous --judge judge --json")
    assert status == 0 and json.loads(out)["logs"]["estimate"] == pytest.approx(slider_data(200).returns.mean() + 1000)


def test_the_export_acts_as_the_policy_does_near_a_billion(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, 300)
    data = leadline.Dataset(1e9 + x, 5e8 + x, x)
    run = leadline.train("bc", data, tmp_path / "run", steps=100, rate=0.01, **ORACLE | TINY)
    exported = torch.export.load(leadline.export(run, tmp_path / "policy.pt2")).module()
    actions = exported(torch.tensor(data.observations))[0].numpy()
    assert np.abs(actions - leadline.load_policy(run).act(data.observations)).max() < 1e-5
    assert np.abs(actions - data.actions).mean() < 0.2
