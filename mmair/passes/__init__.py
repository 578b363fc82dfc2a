"""From the IR that people write to the IR that can be emitted for one target.

`pipeline` lists the passes. Most of their work is done by rules: those in `lower` for ops that no
target has, those in `expand` for ops that some lack, and both kinds in `products` for MMAs.
"""

from mmair.passes.patterns import EXPANSIONS, LOWERINGS, Rules
from mmair.passes.pipeline import named_passes, pipeline

__all__ = ["EXPANSIONS", "LOWERINGS", "Rules", "named_passes", "pipeline"]
