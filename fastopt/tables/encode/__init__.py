"""From columns to features, by statistics that are stored with the model."""
