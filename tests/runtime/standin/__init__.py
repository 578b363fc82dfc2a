"""A stand-in for the CUDA driver."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
