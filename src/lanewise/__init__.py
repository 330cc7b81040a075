"""The compute kernels that NumPy lacks."""
