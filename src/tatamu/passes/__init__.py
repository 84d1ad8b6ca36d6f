"""Graph in, graph or schedule out. Written once, for all back ends."""
