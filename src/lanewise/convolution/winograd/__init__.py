"""Stride-1 3×3 convolution with a quarter of the multiplications: Winograd's F(4×4, 3×3).

Height and width are transformed. Depth is summed directly in the transformed domain, so an image is a volume
of one plane, and each plane's transform serves all the depth taps.
"""
