"""What follows a sum of products: bias, scales, residual, activation and conversion."""
