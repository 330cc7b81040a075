"""Maximum, average and root-mean-square pooling."""

from lanewise.pooling.frontend import avg_pool, max_pool, rms_pool

__all__ = ["avg_pool", "max_pool", "rms_pool"]
