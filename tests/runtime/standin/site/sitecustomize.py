"""Python imports this at start-up, so the stand-in is loaded before anything looks for libcuda."""

import tests.runtime.standin.driver  # noqa: F401
