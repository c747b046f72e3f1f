"""Internal: from the operators that a message calls to the programs of its kernels."""

from .expression import Unfusable
from .fold import fold
from .lower import Goal, plan_for
from .parse import parse
from .plan import Plan, Port, copying, derivative, softmax_seeds
from .program import SELECTIONS, Input, Instruction, Program
from .record import MANY_EDGES, Misaligned, Recorder, StandIn, flat
from .schedule import schedule
from .tape import Node, Source, linearise
