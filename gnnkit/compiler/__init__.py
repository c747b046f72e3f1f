"""Internal: from the operators that a message calls to the programs of its kernels."""

from .expression import Unfusable
from .lower import Goal, plan_for
from .passes import schedule
from .plan import Plan, Port, copying, derivative, softmax_seeds
from .program import SELECTIONS, Input, Instruction, Program
from .record import MANY_EDGES, Misaligned, Recorder, StandIn, flat
from .softmaxes import normalising
from .tape import Node, Source, linearise
from .text import parse
from .traced import fold
