from ._absent import absent

grid_cluster = absent("grid_cluster")
