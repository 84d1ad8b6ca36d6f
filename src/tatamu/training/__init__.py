"""Training a classifier, and measuring how good it is."""
