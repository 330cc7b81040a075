"""Convolution with neighbouring pixels in the lanes, for few channels and for channels-first data."""
