"""Core of the IR."""
