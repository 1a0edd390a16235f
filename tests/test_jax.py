import dataclasses
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastopt.jax
from fastopt.rules import Rule

CASES = [
    ("sgd", {}),
    ("sgd", {"nesterov": True}),
    ("sgd", {"momentum": 0.9}),
    ("sgd", {"momentum": 0.9, "nesterov": True}),
    ("rmsprop", {"eps": 1e-2}),
    ("rmsprop", {"eps": 1e-2, "eps_in_sqrt": False, "initial_scale": 1.0}),
    ("rmsprop", {"centered": True, "momentum": 0.8, "initial_scale": 0.5}),
    ("rmsprop", {"momentum": 0.8, "nesterov": True, "bias_correction": True}),
    ("rmsprop", {"centered": True, "bias_correction": True, "eps": 0.1}),
    ("adam", {}),
    ("adam", {"b1": 0.5, "b2": 0.9, "eps": 1e-2, "eps_root": 1e-2, "nesterov": True}),
    ("adamw", {}),
    ("adamw", {"weight_decay": 0.3, "mask": {"w": True, "rest": False}}),
    ("adamw", {"weight_decay": 0.3, "mask": lambda p: jax.tree.map(lambda x: x.ndim > 1, p)}),
    ("nadamw", {}),
    ("adagrad", {}),
    ("adadelta", {"weight_decay": 0.1, "weight_decay_mask": {"w": False, "rest": True}}),
    ("adamax", {"b2": 0.9}),
    ("adamaxw", {"weight_decay": 0.1}),
    ("lion", {}),
    ("radam", {"b2": 0.9, "eps": 0.01, "threshold": 6.0}),
    ("radam", {"b2": 0.9, "eps_root": 0.01, "nesterov": True}),
]


def tree(rng, *lead):
    def leaf(*shape):
        return jnp.asarray(rng.standard_normal((*lead, *shape)))

    return {"w": leaf(130, 70), "rest": (leaf(), [leaf(0), None, leaf(9)])}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "rate", [0.01, optax.warmup_cosine_decay_schedule(0, 0.02, 5, 40)], ids=["", "scheduled"]
)
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_a_scan_matches_optax(rng, name, settings, rate, x64):
    ours, theirs = (getattr(module, name)(rate, **settings) for module in (fastopt.jax, optax))

    def our_step(carry, grads):
        return ours.step(carry[0], grads, carry[1]), None

    def their_step(carry, grads):
        updates, state = theirs.update(grads, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    with jax.enable_x64(x64):
        params, grads = tree(rng), tree(rng, 50)
        (got, state), _ = jax.lax.scan(our_step, (params, ours.init(params)), grads)
        (expected, _), _ = jax.lax.scan(their_step, (params, theirs.init(params)), grads)
    assert state.count == 50 or (state.count is None and not name.startswith("adam"))
    tolerance = 1e-7 if x64 else 3e-5
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, tolerance, tolerance, strict=True), got, expected
    )


@pytest.mark.parametrize("name", [*dict(CASES), "nadam", "rprop"])
def test_arguments_and_defaults_are_optaxs(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (fastopt.jax, optax))
    assert list(ours)[-3:] == ["clip_norm", "ema", "state_dtype"]
    assert [(p.name, p.default) for p in ours.values()][:-3] == [
        (p.name, p.default) for p in theirs.values()
    ]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_arrays_that_the_caller_holds_are_never_changed(wrap):
    optimizer, shared = fastopt.jax.sgd(1.0, momentum=0.5), jnp.ones(50_000)
    state = optimizer.init([shared, shared])
    params, _ = wrap(optimizer.step)([shared, shared], [shared, 3 * shared], state)
    assert_array_equal(shared, 1)
    assert_array_equal([*state.slots["v"], params[0], params[1] + 2], 0)


def test_donated_buffers_are_updated_in_place_even_as_each_others_gradients():
    optimizer, params = fastopt.jax.sgd(1.0), [jnp.full(10**5, 5.0), jnp.full(10**5, 2.0)]
    step = jax.jit(optimizer.step, donate_argnums=(0, 2))
    address = params[0].unsafe_buffer_pointer()
    params, state = step(params, [jnp.zeros(10**5)] * 2, optimizer.init(params))
    assert params[0].unsafe_buffer_pointer() == address
    crossed = jax.jit(lambda p, s: optimizer.step(p, p[::-1], s), donate_argnums=(0, 1))
    assert [set(np.array(p)) for p in crossed(params, state)[0]] == [{3}, {-3}]


def test_vmap_and_a_traced_rate():
    def one_step(rate):
        optimizer, param = fastopt.jax.adam(rate), jnp.zeros(2, jnp.bfloat16)
        return optimizer.step(param, jnp.ones(2), optimizer.init(param))[0]

    assert jax.vmap(one_step)(jnp.array([1.0, 2.0])).tolist() == [[-1, -1], [-2, -2]]


def test_bad_input():
    optimizer, params = fastopt.jax.adam(0.1), {"w": jnp.zeros(3)}
    with pytest.raises(ValueError, match=r"grads\['w'\] has shape \(4,\); expected \(3,\)"):
        optimizer.step(params, {"w": jnp.zeros(4)}, optimizer.init(params))
    with pytest.raises(ValueError, match=r"state.slots\['m'\]\['w'\] has shape"):
        optimizer.step(params, params, optimizer.init({"w": jnp.zeros(1)}))
    with pytest.raises(TypeError, match=r"params\['n'\] has dtype int32"):
        optimizer.init({"n": jnp.arange(3)})
    with pytest.raises(ValueError, match="mu_dtype"):
        fastopt.jax.adam(0.1, mu_dtype=jnp.bfloat16)
    with pytest.raises(jax.errors.JaxRuntimeError, match="learning rate must be finite"):
        bad = fastopt.jax.adam(lambda count: 1.0 / count)
        jax.block_until_ready(bad.step(params, params, bad.init(params)))


def test_a_schedule_may_round_below_zero():
    optimizer, x = fastopt.jax.adam(optax.linear_schedule(1e-3, 0.0, 1000)), jnp.ones(4)
    state = optimizer.init(x)._replace(count=jnp.int32(1000))
    assert_allclose(jax.jit(optimizer.step)(x, x, state)[0], 1)


def test_rules_whose_functions_share_their_names_keep_their_own_kernels():
    def rule(sign):
        return Rule("mine", lambda step, lr=1.0: (lr,), lambda p, g, s, c: (p + sign * g, ()))

    for sign in (1, -1):
        optimizer, x = fastopt.jax.Optimizer(rule(sign), 1.0, {}), jnp.ones(2)
        assert_array_equal(optimizer.step(x, x, optimizer.init(x))[0], 1 + sign)


def test_a_mask_may_be_a_callable_pytree():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Affine:
        w: jax.Array
        b: jax.Array

        def __call__(self, x):
            return x * self.w + self.b

    model, zeros = Affine(jnp.ones(1), jnp.ones(1)), Affine(jnp.zeros(1), jnp.zeros(1))
    for mask in (Affine(True, False), lambda _: Affine(True, False)):
        optimizer = fastopt.jax.adamw(1.0, weight_decay=0.5, mask=mask)
        stepped = optimizer.step(model, zeros, optimizer.init(model))[0]
        assert (stepped.w, stepped.b) == (0.5, 1)


def test_sharded_parameters_and_state_stay_sharded(python):
    program = """
        import jax, fastopt.jax
        from jax.sharding import AxisType, NamedSharding, PartitionSpec
        adam, start = fastopt.jax.adam(0.5), np.arange(1, 33, dtype="f").reshape(8, 4)
        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((4,), ("x",), (kind,))
            grad = jax.device_put(start, NamedSharding(mesh, PartitionSpec("x")))
            for step in (adam.step, jax.jit(adam.step)):
                with jax.set_mesh(mesh):
                    param, state = step(grad, grad, adam.init(grad))
                    param, state = step(param, grad, state)
                assert np.allclose(param, start - 1, atol=1e-5)
                print({a.addressable_shards[0].data.shape for a in (param, *state.slots.values())})
    """
    printed = python(program, XLA_FLAGS="--xla_force_host_platform_device_count=4")
    assert printed.splitlines() == ["{(2, 4)}"] * 4


def test_adadelta_with_no_rate_is_scaled_by_a_chain(rng):
    params, updates = tree(rng), []
    for module in (fastopt.jax, optax):
        chain = optax.chain(module.adadelta(), optax.scale_by_learning_rate(0.5))
        updates.append(chain.update(params, chain.init(params), params)[0]["w"])
    assert_allclose(*updates, atol=1e-6)
