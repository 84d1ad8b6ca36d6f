"""The kernels. Each compiles one group of fused nodes, for its shapes and layouts."""
