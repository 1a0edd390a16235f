"""Loops, threads, devices and compiler options. Nothing here names a rule."""
