"""A short, seeded run of the PTX fuzzer."""

from tests.sim import fuzz


def test_mangled_ptx_gives_a_located_error_or_runs():
    outcomes = set()
    for seed in range(120):
        text, name = fuzz.trial(seed)
        try:
            outcomes.add(fuzz.attempt(text, name))
        except Exception as error:
            error.add_note(f"seed {seed}, from {name}")
            raise
    # Input that all stopped at the parser would test little.
    assert outcomes >= {"ParseError", "KernelFault", "ran"}
