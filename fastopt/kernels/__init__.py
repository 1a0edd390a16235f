"""Compiled loops. Nothing here names a rule."""
