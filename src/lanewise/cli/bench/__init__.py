"""`lanewise bench`: a short, checked look at speed beside NumPy and this machine's limits."""
