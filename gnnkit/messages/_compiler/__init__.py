"""The message compiler: a Python function in, one kernel each way out.

`trace` records the torch operators that a message calls. `lower` turns that tape into an
`expression` over heads and columns, by the `rules`. `derive` differentiates it, and `schedule`
arranges both directions into programs, which `execute` hands to a back end to emit and run.
Only tracing happens on every call, unless the message is `pure`; the rest is remembered by tape.
"""

from .entry import fuse
from .pure import pure
from .trace import Tracer

__all__ = ["Tracer", "fuse", "pure"]
