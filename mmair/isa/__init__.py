"""Hardware facts as data: targets, element types, lane layouts, swizzles and instruction forms."""
