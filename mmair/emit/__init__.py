"""Register assignment and PTX text."""
