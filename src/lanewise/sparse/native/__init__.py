"""The backend for CPU threads, and its kernels."""
