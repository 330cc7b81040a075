"""Lanewise beside the libraries that people install instead. See README.md in this folder."""
