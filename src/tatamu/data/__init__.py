"""Finding, reading and preparing images."""
