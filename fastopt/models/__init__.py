"""`MLP`, and the layers, activations, losses and metrics that it is made of."""
