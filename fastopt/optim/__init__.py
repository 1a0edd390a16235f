"""Optimizers, `update`, their state, clipping, and trees of arrays."""
