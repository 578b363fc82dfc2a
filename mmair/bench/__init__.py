"""`mmair bench`: mmair's kernels beside cuBLAS and Triton. Only measuring needs torch."""
