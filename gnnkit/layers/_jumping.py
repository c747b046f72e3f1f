from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, check_choice, check_tensor, describe

from ._arguments import integer
from ._linear import linear, project
from ._parameters import reset


class JumpingKnowledge(nn.Module):
    """Combine the outputs of several layers, after Xu et al. (2018).

    Args:
        mode: "cat" concatenates them, and their widths may differ. "max" takes the greatest of each feature,
            and the earliest layer wins a tie. "lstm" takes an average, weighted for each node by a
            bidirectional LSTM.
        channels: The width of each output. Only "lstm" needs it.
        num_layers: The number of outputs. Only "lstm" needs it.
    """

    def __init__(self, mode: str, channels: int | None = None, num_layers: int | None = None) -> None:
        super().__init__()
        self.mode = mode.lower() if isinstance(mode, str) else mode
        check_choice("mode", self.mode, ("cat", "max", "lstm"))
        if self.mode == "lstm":
            width, depth = integer("channels", channels), integer("num_layers", num_layers)
            if width < 1 or width * depth < 2:
                raise InputError(
                    f"channels is {width} and num_layers is {depth}; mode='lstm' needs both to be "
                    "positive, and one to be above 1"
                )
            hidden = width * depth // 2
            self.lstm, self.att = _TwoWayLSTM(width, hidden), linear(2 * hidden, 1)

    def reset_parameters(self) -> None:
        """Initialise the weights again. Only "lstm" has any."""
        reset(self)

    def forward(self, xs: Sequence[Tensor]) -> Tensor:
        """Combine `xs`, a list with a tensor `[N, F]` for each layer."""
        self._check(xs)
        if self.mode == "cat":
            return torch.cat(list(xs), -1)
        stacked = torch.stack(list(xs))
        if self.mode == "max":
            return stacked.max(0).values  # amax would share the gradient of a tie
        return (self.att(self.lstm(stacked)).softmax(0) * stacked).sum(0)

    def _check(self, xs: Sequence[Tensor]) -> None:
        if not isinstance(xs, (list, tuple)):
            raise InputTypeError(f"xs is {describe(xs)}; expected a list with one tensor for each layer")
        if not xs:
            raise InputError("xs is empty; expected one tensor for each layer")
        shared, what = (slice(-1), "the same nodes") if self.mode == "cat" else (slice(None), "one shape")
        for depth, x in enumerate(xs):
            check_tensor(f"xs[{depth}]", x)
            if x.shape[shared] != xs[0].shape[shared]:
                raise InputError(
                    f"xs[{depth}] has shape {list(x.shape)} and xs[0] {list(xs[0].shape)}; "
                    f"mode={self.mode!r} needs {what}"
                )

    def extra_repr(self) -> str:
        return self.mode


class _TwoWayLSTM(nn.Module):
    """A bidirectional `torch.nn.LSTM` over axis 0, with the same parameters.

    torch.compile refuses that module, and there are only as many steps as layers.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        columns = {"weight_ih": [width], "weight_hh": [hidden], "bias_ih": [], "bias_hh": []}
        for suffix in ("_l0", "_l0_reverse"):
            for name, rest in columns.items():
                self.register_parameter(name + suffix, nn.Parameter(torch.empty(4 * hidden, *rest)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(self.hidden**-0.5), self.hidden**-0.5)

    def forward(self, steps: Tensor) -> Tensor:
        return torch.cat([self._read(steps, "_l0"), self._read(steps.flip(0), "_l0_reverse").flip(0)], -1)

    def _read(self, steps: Tensor, suffix: str) -> Tensor:
        bias = getattr(self, "bias_ih" + suffix) + getattr(self, "bias_hh" + suffix)
        inputs = project(steps, getattr(self, "weight_ih" + suffix), bias)
        cell = torch.zeros_like(inputs[0, ..., : self.hidden])
        states: list[Tensor] = []
        for gates in inputs.unbind(0):
            if states:
                gates = gates + project(states[-1], getattr(self, "weight_hh" + suffix))
            admit, keep, update, emit = gates.chunk(4, -1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * update.tanh()
            states.append(emit.sigmoid() * cell.tanh())
        return torch.stack(states)
