# Whether there is an operator for pointers in a list. `fps` takes one all the same.
WITH_PTR_LIST = False
