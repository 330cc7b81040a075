"""Reading and writing matrices, vectors and partitions."""
