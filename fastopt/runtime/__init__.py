"""Threads, views of arrays, devices and the compiler. They do not know what is computed."""
