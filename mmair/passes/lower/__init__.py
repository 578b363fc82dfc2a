"""What ops become that no target has as they stand. These modules add rules to `LOWERINGS`."""

from mmair.passes.lower import arithmetic, conversions, debug, fragments, transfers

__all__ = ["arithmetic", "conversions", "debug", "fragments", "transfers"]
