from ._absent import absent

random_walk = absent("random_walk")
