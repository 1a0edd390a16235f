"""`fit`: epochs, checkpoints and the history. Nothing here names a rule, loss or layer."""
