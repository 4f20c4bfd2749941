import numpy as np
import pytest
import torch

from leadline import Dataset, InputError
from leadline.data.formula import Formula
from leadline.data.tensor_formula import TensorFormula

RNG = np.random.default_rng(0)
COLUMNS = {"x": RNG.normal(0, 3, 200).round(1), "T (°C)": RNG.uniform(70, 90, 200)}
ONE_ARGUMENT = "abs sign cbrt exp floor ceil ceiling round trunc radians degrees sin cos tan atan sinh cosh tanh"
CONDITIONS = [
    '"T (°C)" <= 82 AND abs(x) < 3',
    "x > 1 OR NOT x >= -2",
    "x NOT BETWEEN -1 AND 2.5",
    "round(x) IN (1, 2) OR round(x) NOT IN (0, 1, 2, 3)",
    "sign(x) = 1 AND x <> 2",
    "(x > 0) IS TRUE",
]


def tensors(formula):
    """One episode, so that the first row stands in for those before it."""
    back = {key: (key, 0) if isinstance(key, str) else key for key in formula.inputs}
    return {key: torch.tensor(COLUMNS[name][np.maximum(np.arange(200) - k, 0)]) for key, (name, k) in back.items()}


def in_sql(text):
    return Formula(text, list(COLUMNS))(COLUMNS, 200, np.zeros(200, bool))


@pytest.mark.parametrize(
    "text",
    [
        *CONDITIONS,
        *(f"{name}(x)" for name in ONE_ARGUMENT.split()),
        "t (°c)",
        '-x^2 - 5 * greatest("T (°C)" - 82, 0, x) + least(x, 1) / 3 + +x',
        "sqrt(abs(x)) + ln(x*x + 1) + log10(x*x + 1) + log2(x*x + 1) + asin(sin(x)) * acos(cos(x)) + pi()",
        "x % 2 + 10 * mod(x, -2) + 100 * fmod(x, 2) + x // 2 + atan2(x, 2) + power(2, x) + pow(x, 3) + x ** 2",
        'round("T (°C)", 1) + x::INT + (x > 0)::DOUBLE + coalesce(x, 0)',
        "CASE WHEN x > 2 THEN 1 WHEN x > 0 THEN x ELSE -1e-1 END + if(x < 0, x, 2)",
        "CASE sign(x) WHEN 1 THEN 2 ELSE 0 END",
        '-abs(x - lag(x)) - LAG("T (°C)", 50)',
    ],
)
def test_tensors_give_what_the_table_does(text):
    formula = TensorFormula(text, list(COLUMNS))
    assert formula(tensors(formula)).numpy() == pytest.approx(in_sql(text))


@pytest.mark.parametrize("text", CONDITIONS)
def test_a_margin_is_positive_where_the_condition_holds(text):
    formula = TensorFormula(text, list(COLUMNS))
    margin = formula.margin(tensors(formula)).numpy()
    assert formula.is_condition and ((margin > 0) == in_sql(text))[margin != 0].all()


def test_margins_and_gradients_have_known_values_in_one_traced_graph():
    formula, x = TensorFormula("t <= 82 AND sqrt(x * x) < 3", ["x", "T"]), torch.tensor([0.0, -5], requires_grad=True)
    margin = torch.compile(formula.margin, backend="eager", fullgraph=True)({"x": x, "T": torch.tensor([81.0, 70])})
    margin.sum().backward()
    assert (formula.inputs, margin.tolist(), x.grad.tolist()) == (["T", "x"], [1, -2], [0, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y", "no column 'y'"),
        ("x = 'TRIP'", "as text"),
        ("lag(x, 0)", "1 to 50"),
        ("lag(x, 51)", "1 to 50"),
        ("lag(x, 1.5)", "whole number"),
        ("lag(x + 1)", "lag.COLUMN"),
        ("lag()", "lag.COLUMN"),
        ("abs(x, x)", "cannot be used"),
    ],
)
def test_what_tensors_cannot_compute_is_named(text, message):
    with pytest.raises(InputError, match=message):
        TensorFormula(text, ["x"])


def test_lags_stay_within_an_episode_in_the_logs_and_live():
    rows = np.arange(100.0)
    plain = Dataset(rows, rows**2, rows, timeouts=rows % 50 == 49)
    data = plain.relabel("action_0 - lag(action_0, 2)").relabel("lag(reward)")
    assert data.rewards[:5].tolist() == [0, 0, 1, 4, 8] and data.rewards[50:53].tolist() == [0, 0, 101]
    score = data.new_reward.stepwise()
    for step in range(8):
        at = [step, 50 + step]
        live = score(plain.observations[at], plain.actions[at], plain.next_observations[at], plain.rewards[at])
        assert live.tolist() == data.rewards[at].tolist()
    assert data.with_history(1).formulas == {"reward": "lag(reward)"}
    assert data.relabel(lambda o, a, n, r: r).formulas == plain.formulas == {}
