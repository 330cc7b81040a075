"""Reductions, cumulative sums, softmax, layer normalisation and moving windows."""
