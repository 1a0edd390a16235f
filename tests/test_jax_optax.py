"""`fastopt.jax` as Optax transformations, and the options that it shares with the core."""

import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState
from numpy.testing import assert_allclose, assert_array_equal

import fastopt as fo
import fastopt.jax as fj
from tests.reference import ELEMENTWISE, OPTIONS
from tests.test_jax import CASES, tree


def assert_trees_close(got, expected, rtol=3e-5, atol=3e-5):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol, atol), got, expected)


def run(transformation, params, grads):
    """The final parameters, and every update."""

    def step(carry, grad):
        updates, state = transformation.update(grad, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), updates

    (params, _), updates = jax.lax.scan(step, (params, transformation.init(params)), grads)
    return params, updates


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_tiny_updates_keep_their_precision(rng, name, settings):
    params, grads = tree(rng), tree(rng, 12)
    ours, theirs = (getattr(module, name)(1e-9, **settings) for module in (fj, optax))
    assert isinstance(ours, optax.GradientTransformation)
    assert_trees_close(run(ours, params, grads)[1], run(theirs, params, grads)[1], 1e-3, 1e-13)


SCHEDULE = optax.linear_schedule(0.1, 0.01, 10)
COMBINED = {
    "chain": lambda m: optax.chain(optax.clip_by_global_norm(1), m.adamw(0.1), optax.scale(0.5)),
    "MultiSteps": lambda m: optax.MultiSteps(m.adam(SCHEDULE), 3),
    "multi_transform": lambda m: optax.multi_transform(
        {"a": m.adamw(0.1), "b": m.sgd(0.1, 0.9), "unused": m.lion(0.1)}, {"w": "a", "rest": "b"}
    ),
    "inject": lambda m: optax.inject_hyperparams(m.adamw)(
        SCHEDULE, b1=lambda n: 0.5 + 0.03 * n, weight_decay=0.2, mask={"w": True, "rest": False}
    ),
    "inject sgd": lambda m: optax.inject_hyperparams(m.sgd)(0.1, momentum=0.9, nesterov=True),
    "inject rmsprop": lambda m: optax.inject_hyperparams(m.rmsprop)(0.01, eps=0.01),
    "apply_if_finite": lambda m: optax.apply_if_finite(m.adagrad(0.1), 3),
}


@pytest.mark.parametrize("name", COMBINED)
def test_inside_optaxs_wrappers(rng, name):
    params, grads = tree(rng), tree(rng, 12)
    assert_trees_close(*(run(COMBINED[name](module), params, grads) for module in (fj, optax)))


def test_flax_train_state_and_its_checkpoint(rng):
    params, grads, results = tree(rng), tree(rng), []
    step = jax.jit(lambda state: state.apply_gradients(grads=grads))
    for module in (fj, optax):
        fresh = TrainState.create(apply_fn=None, params=params, tx=module.adamw(0.1))
        saved = flax.serialization.to_bytes(step(fresh))
        results.append(step(flax.serialization.from_bytes(fresh, saved)).params)
    assert_trees_close(*results)


def test_flax_nnx(rng):
    @nnx.jit
    def step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda model: jnp.sin(model(x)).mean())(model))

    results, batches = [], rng.standard_normal((4, 8, 3))
    for module in (fj, optax):
        model = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, module.adamw(0.1), wrt=nnx.Param)
        for x in batches:
            step(model, optimizer, x)
        results.append(nnx.state(model))
    assert_trees_close(*results)


def test_update_needs_params_only_for_decay():
    grads = jnp.ones(3)
    assert_allclose(fj.adam(0.5).update(grads, fj.adam(0.5).init(grads))[0], -0.5)
    assert_array_equal(grads, 1)
    with pytest.raises(ValueError, match="needs params"):
        fj.adamw(0.5).update(grads, fj.adamw(0.5).init(grads))
    with pytest.raises(ValueError, match="use step, or optax"):
        fj.adam(0.5, ema=0.9).update(grads, fj.adam(0.5, ema=0.9).init(grads), grads)


@pytest.mark.parametrize("extras", [{}, {"clip_norm": 9.0, "ema": 0.8, "state_dtype": "int8"}])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_step_has_the_cores_bits(rng, name, extras):
    arrays = [rng.standard_normal(shape, np.float32) for shape in ((90, 101), 7)]
    params, settings = [jnp.array(array) for array in arrays], OPTIONS[name][-1] | extras
    core = getattr(fo, name)(arrays, 0.01, **settings)
    optimizer = fj.Optimizer(core.rule, 0.01, settings)
    state, step = optimizer.init(params), jax.jit(optimizer.step, donate_argnums=(0, 2))
    for at in range(8):
        grads = [rng.standard_normal(array.shape, np.float32) for array in arrays]
        grads[1][0] = np.inf if extras and at == 3 else 0
        core.step(grads)
        params, state = step(params, grads, state)
    assert_trees_close(params, arrays, 0, 0)
    if extras:
        assert (state.slots["skipped"], state.slots["grad_norm"]) == (1, np.float32(core.grad_norm))
    if core.averages:
        with core.averaged():
            assert_trees_close(optimizer.averaged(params, state), arrays, 0, 0)


@pytest.mark.parametrize("name", ["rprop", "asgd", "schedule_free_adamw"])
def test_update_agrees_with_step(rng, name):
    optimizer, params, grads = getattr(fj, name)(0.05), tree(rng), tree(rng, 9)
    start = params, optimizer.init(params)
    stepped, _ = jax.lax.scan(lambda c, g: (optimizer.step(c[0], g, c[1]), None), start, grads)
    assert_trees_close(run(optimizer, params, grads)[0], stepped[0])


def test_skipped_updates_are_zero_until_there_are_too_many():
    optimizer, x = fj.adam(0.1, clip_norm=1.0), jnp.array([1.0, jnp.nan])
    state, update = optimizer.init(x), jax.jit(optimizer.update)
    for _ in range(99):
        updates, state = update(x, state)
    assert_array_equal(updates, 0)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="skipped too many steps"):
        jax.block_until_ready(update(x, state))


def test_other_devices_and_rules_of_whole_tensors_are_refused():
    optimizer, x = fj.adam(0.1), jnp.ones(2)
    with pytest.raises(NotImplementedError, match="only for the CPU, and this program is for tpu"):
        jax.jit(optimizer.step).trace(x, x, optimizer.init(x)).lower(lowering_platforms=("tpu",))
    with pytest.raises(ValueError, match="element-wise rules, and lamb is not one"):
        fj.Optimizer(fo.rules.lamb, 0.1)
