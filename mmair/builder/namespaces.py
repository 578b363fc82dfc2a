"""The built-in dialects. Editors read their ops from the generated `namespaces.pyi`."""

from mmair.builder.ops import OpPath

arith, gpu, nv, tile, call = map(OpPath, ["arith", "gpu", "nv", "tile", "call"])
