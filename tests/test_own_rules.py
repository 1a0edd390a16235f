"""A user's rule that cannot work one element at a time is refused in a few words."""

import math

import numpy as np
import pytest
from numpy.linalg import norm

import fastopt as fo
from fastopt.rules import Rule, scalar

GAIN = 0


def coefficients(step, lr=0.1):
    return (lr,)


@scalar
def size(g):
    return np.sqrt(np.sum(g * g))


@pytest.mark.parametrize(
    ("apply", "cause"),
    [
        (lambda p, g, state, c: (p - g / np.mean(g), ()), "calls np.mean"),
        (lambda p, g, state, c: (p - g / np.linalg.norm(g), ()), "calls np.linalg.norm"),
        (lambda p, g, state, c: (p - g / norm(g), ()), "calls norm"),
        (lambda p, g, state, c: (p - g / size(g), ()), "calls np.sum"),
        (lambda p, g, state, c: (p - g / g.std(), ()), "Unknown attribute 'std'"),
        (lambda p, g, state, c: (p - g[0], ()), "getitem"),
    ],
)
def test_a_rule_that_needs_the_whole_tensor(apply, cause):
    param = np.ones(3)
    with pytest.raises(
        TypeError, match=f"the rule mine .*{cause}.*one element at a time"
    ) as caught:
        fo.Optimizer(Rule("mine", coefficients, apply), param).step(np.ones(3))
    assert len(str(caught.value)) < 500
    assert param.tolist() == [1, 1, 1]


def test_functions_of_single_numbers_are_fine():
    rule = Rule("mine", coefficients, lambda p, g, s, c: (p - max(np.sign(g), math.tanh(g)), ()))
    fo.Optimizer(rule, param := np.zeros(2)).step(np.array([3.0, -0.5]))
    assert param.tolist() == [-1, math.tanh(0.5)]


def test_a_checkpoint_tells_two_rules_of_one_name_apart(tmp_path):
    def fit(apply):
        model, data = fo.MLP([1, 1]), fo.Dataset(np.ones(4), np.ones(4))
        optimizer = fo.Optimizer(Rule("mine", coefficients, apply), model.params)
        fo.fit(model, optimizer, fo.Loader(data), checkpoint=tmp_path / "run")

    fit(lambda p, g, state, c: (p - c[0] * g, ()))
    with pytest.raises(ValueError, match="its optimizer is"):
        fit(lambda p, g, state, c: (p - c[0] * abs(g), ()))


def test_a_new_rule_sees_its_globals_as_they_now_are(monkeypatch):
    def apply(p, g, state, c):
        return p - GAIN * g, ()

    for gain in (1, 5):
        monkeypatch.setitem(globals(), "GAIN", gain)
        fo.Optimizer(Rule("mine", coefficients, apply), param := np.zeros(1)).step(np.ones(1))
        assert param == -gain
