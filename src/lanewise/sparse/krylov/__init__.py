"""The Krylov methods, each written once over `Backend`."""
