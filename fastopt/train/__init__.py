"""The built-in model and its training loop."""
