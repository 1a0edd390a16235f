"""Optax at its fastest."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bench.race import Entry


class JaxStepper(Entry):
    """Jitted and donated. `optimizer` is Optax's or fastopt's."""

    def __init__(self, optimizer, params, grads):
        def optax_step(params, grads, state):
            updates, state = optimizer.update(grads, state, params)
            return optax.apply_updates(params, updates), state

        step = jax.jit(getattr(optimizer, "step", optax_step), donate_argnums=(0, 2))
        with jax.enable_x64(params[0].dtype == np.float64):
            self.params, grads = ([jnp.array(a) for a in arrays] for arrays in (params, grads))
            self.state = optimizer.init(self.params)

        def run():
            self.params, self.state = step(self.params, grads, self.state)
            self.params[0].block_until_ready()

        super().__init__(jax.enable_x64(True)(run) if params[0].dtype == np.float64 else run)

    def weights(self):
        return [np.array(param) for param in self.params]
