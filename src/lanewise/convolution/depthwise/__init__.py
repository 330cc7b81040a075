"""Depthwise convolution of channels-last data, and other groups so small that a vector holds several."""
