"""Internal: from the operators that a message calls to the programs of its kernels."""

from .expression import Expr, Unfusable, ordered
from .program import Buffers, Input, Instruction, Program, Tasks, dtype_name
from .rules import COMPARISONS, LOGIC, POWERS, RULES
from .schedule import Pass, Plan, plan_for
from .tape import FLOATS, Fixed, Tape
