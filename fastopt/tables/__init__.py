"""From tables to datasets and predictions, and the default way to train on them."""
