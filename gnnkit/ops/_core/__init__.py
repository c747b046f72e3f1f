"""Private: the differentiable primitives that `ops`, `messages` and `layers` are written with.

A primitive takes a `Groups`, which says what is reduced together, and dense tensors in one
canonical shape. It picks the route and the back end, and states its derivatives once, in terms
of other primitives.
"""
