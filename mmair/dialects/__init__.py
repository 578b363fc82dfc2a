"""The built-in ops and types. Importing this package registers them."""

from mmair.dialects import arith, builtin, cf, gpu, nv, scf, tile

__all__ = ["arith", "builtin", "cf", "gpu", "nv", "scf", "tile"]
