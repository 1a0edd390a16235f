"""`fastopt.jax`, both sides jitted and donated"""

import optax
import pytest

import fastopt.jax
from bench import limits
from bench.jax_peers import JaxStepper
from bench.peers import check_agreement, make_arrays
from bench.race import BEST, LIMIT, OURS, race, repeats_for
from bench.shapes import MODELS

RULES = {"sgd": ({"momentum": 0.9}, 2), "rmsprop": ({}, 2), "adam": ({}, 3), "adamw": ({}, 3)}


@pytest.mark.parametrize("size", [1000, 10**6, pytest.param(50_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", RULES)
def test_step(benchmark, scale, name, size):
    targets = {BEST: 1} if size == 1000 else {BEST: 2} if name == "adam" else {}
    past_cache, size, (options, written) = size > 10**7, scale(size), RULES[name]
    arrays, modules = make_arrays([(size,)]), {OURS: fastopt.jax, "Optax": optax}
    entries = {
        k: JaxStepper(getattr(m, name)(1e-3, **options), *arrays) for k, m in modules.items()
    }
    check_agreement(entries)
    if past_cache:
        entries[LIMIT], targets = limits.memory(size, written), targets or {LIMIT: 0.9}
    race(benchmark, f"`{name}`, {size:,}", entries, targets, repeats_for(size))


@pytest.mark.parametrize(
    "model", ["a 784-512-512-10 MLP", pytest.param("ResNet-50", marks=pytest.mark.slow)]
)
def test_update_in_a_chain(benchmark, scale, model):
    small = [(784, 512), (512,), (512, 512), (512,), (512, 10), (10,)]
    arrays = make_arrays(scale.shapes(MODELS.get(model, small)))
    entries = {
        name: JaxStepper(optax.chain(optax.clip_by_global_norm(1.0), module.adamw(1e-3)), *arrays)
        for name, module in {OURS: fastopt.jax, "Optax": optax}.items()
    }
    check_agreement(entries)
    case = f"`update` of `adamw` in a chain that clips, {model}"
    race(benchmark, case, entries, {BEST: 1}, repeats_for(sum(array.size for array in arrays[0])))
