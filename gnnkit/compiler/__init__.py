"""Internal: from the operators that a message calls to the programs of its kernels."""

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
