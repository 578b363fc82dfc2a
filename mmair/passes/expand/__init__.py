"""What ops become on targets that lack them. Each module adds rules to `EXPANSIONS`."""
