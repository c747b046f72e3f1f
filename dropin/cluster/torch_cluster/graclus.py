from ._absent import absent

graclus_cluster = absent("graclus_cluster")
