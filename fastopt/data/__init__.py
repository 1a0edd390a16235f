"""Datasets, row orders and the loader."""
