from gnnkit.graph._given import converted

__all__ = ["converted"]
