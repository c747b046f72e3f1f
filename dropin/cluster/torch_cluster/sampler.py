from ._absent import absent

neighbor_sampler = absent("neighbor_sampler")
