"""From the IR that people write to the IR that can be emitted for one target."""

from mmair.passes.patterns import EXPANSIONS, LOWERINGS, Rules
from mmair.passes.pipeline import named_passes, pipeline

__all__ = ["EXPANSIONS", "LOWERINGS", "Rules", "named_passes", "pipeline"]
