"""The inputs of the default model. They are fitted to training rows, and stored with the model."""
