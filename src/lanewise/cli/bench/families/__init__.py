"""One module for each operator family, found by its presence. Each has `rows() -> Iterator[Row]`."""
