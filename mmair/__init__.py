"""A typed compiler and CPU simulator for NVIDIA tensor cores."""
