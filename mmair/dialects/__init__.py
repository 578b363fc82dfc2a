"""The built-in ops and types. Importing this package registers them."""

from mmair.dialects import builtin, cf, scf

__all__ = ["builtin", "cf", "scf"]
