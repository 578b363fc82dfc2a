"""Executes decoded programs. Everything here but `jit` is compiled by numba."""
