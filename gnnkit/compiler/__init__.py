"""Internal: turns a message function into descriptions of kernels. It generates no code and knows no device.

A message takes these forms, in order:

1. `Tape` (`record`, `tape`): the ATen operators that the function called, with shapes but no values.
2. `Recipe` (`lower`, `recipe`): ordinary torch calls on node tensors, around one or more plans.
3. `Plan` (`plan`): an expression for one edge, and how it is reduced. Its derivative is another plan.
4. `Program` (`passes`, `program`), or `Staged` (`stages`) if it has matrix products: one kernel's work.

Terms used throughout:

- An *operand* is a tensor that a kernel reads. A *number* is a Python scalar that it is given at run time. A
  *constant* is compiled in. A *slot* is a position among the operands, the numbers or the results.
- An *end* of an edge is its source ("src") or its destination ("dst").
- A *role* says what a tensor has one row for: each "src" node, each "dst" node or each "edge". The role "all"
  has a single row that every edge reads, as a weight does. A kernel reads the edges grouped by one end, which
  it calls "near". The other end is "far".
- A row of features is viewed as *heads* of equal *width*, counted in *columns*. A sum over features stays
  within one head.
- `real` is the dtype that a kernel computes in: "float32" or "float64".
- A *selection* is a max or a min. Its *winner* is the edge that gave the result.
- A *seed* is an input of a backward pass, usually the gradient of a result.
"""

from .expression import MATRIX_OPS, Unfusable
from .lower import Goal, recipe_for
from .passes import schedule
from .plan import Plan, Port, copying, derivative, softmax_seeds, storing
from .program import SELECTIONS, Input, Instruction, Program
from .recipe import Recipe
from .record import MANY_EDGES, Misaligned, Recorder, StandIn, flat, rounded
from .softmaxes import normalising
from .stages import Stage, Staged
from .tape import Fixed, Node, Source, Tape, linearise
from .text import parse
from .traced import fold
