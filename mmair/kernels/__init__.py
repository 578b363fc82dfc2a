"""GEMM generators, written with the public builder, and `matmul`, which chooses among them."""
