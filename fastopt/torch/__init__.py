"""Drop-in replacements for `torch.optim`'s optimizers, and a loader of tensors."""

from fastopt.torch.loader import Loader
from fastopt.torch.optimizer import Optimizer
from fastopt.torch.optimizers import SGD, Adagrad, Adam, AdamW, Lion, Momentum, RMSprop

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Lion", "Loader", "Momentum", "Optimizer", "RMSprop"]
