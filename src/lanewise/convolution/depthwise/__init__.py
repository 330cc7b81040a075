"""Depthwise convolution of channels-last data, with a channel in each lane."""
