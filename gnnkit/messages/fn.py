"""Built-in message functions, and the rules for writing your own.

A message is a function of `(src, dst, edge)`, each with one row per edge. Pass it to `gk.propagate`,
`gk.edgewise` or `gk.attend`, which run it as one fused kernel that does not copy node features to the edges.

The built-ins line their operands up from the left, so weights `[E]` or `[E, H]` scale features `[N, H, F]`.
Your own function gets its operands unchanged, and broadcasts as torch does.

## Operations that fuse

Any spelling works: operator, method, function or module, in place or not.

- **Arithmetic:** `+ - * / **`, `neg`, `abs`, `sign`, `floor`, `square`, `reciprocal`, `sqrt`, `rsqrt`,
  `addcmul`, `lerp`, `exp`, `expm1`, `log`, `log1p`, `erf`, `sin` and `cos`.
- **Activations:** `relu`, `relu6`, `leaky_relu`, `prelu`, `elu`, `selu`, `celu`, `gelu`, `silu`, `mish`,
  `sigmoid`, `logsigmoid`, `tanh`, `softplus`, `softsign`, `hardtanh`, `hardsigmoid` and `hardswish`.
- **Comparing and choosing:** `< <= > >= == !=`, `& | ^ ~` on masks, `isnan`, `isinf`, `where`, `masked_fill`,
  `clamp`, `maximum` and `minimum`.
- **Modules:** `nn.Linear`, `@` with a captured matrix or vector, `nn.LayerNorm`, `nn.RMSNorm`, `nn.Dropout`,
  and an `nn.Embedding` or captured table that is indexed by edge data.
- **Over feature axes:** `sum`, `mean`, the L1 and Euclidean `norm`, `F.normalize` and `cross`.
- **Reshaping feature axes:** `view`, `reshape`, `flatten`, `unsqueeze`, `squeeze`, `expand`, `transpose`,
  `permute`, `flip`, `repeat`, `cat`, `stack`, slices, integer indices, `chunk`, `split` and `unbind`.
- **Others:** `detach`, `clone`, `zeros_like`, `ones_like`, `full_like`, `new_zeros` and similar, lossless
  casts, and casts to float16 or bfloat16, as under autocast.

Features may have several axes, such as heads `[E, H, F]` or vectors `[E, 3, F]`. Operands may be masks or
integers, as long as each result is floating point or a mask. A tuple of results comes from one kernel, or
from one each for max and min.

Tensors that the function captures become inputs of the kernel and get gradients. One with a row per edge
counts as edge data. Captured numbers are inputs too, so changing one compiles nothing, except for the
exponents 1, 2, 3, ±0.5, -1 and -2. The function is traced again on every call to pick up such changes.

## Operations that do not fuse

Any other operation runs in plain torch on `[E, ...]` tensors, and fusion resumes after it.

| Not fused | Instead |
|---|---|
| `einsum`, `bmm`, or any product with a matrix that differs per edge | Use `@`, or multiply and `sum` |
| An embedding of `src` or `dst`; BatchNorm, or anything else across edges | Apply it to the nodes first |
| Python control flow on values, `.item()`, printing a tensor | Use `torch.where` |
| A custom `autograd.Function`, `no_grad`, gradient hooks | Use `detach` to stop a gradient |
| `cosine_similarity` | Multiply the `F.normalize` of each side, and `sum` |
| An in-place activation after a linear layer on `[E, 3, F]` | Pass `inplace=False` |
| A matrix of over 2²⁰ elements that has to be applied on the edges | Use a narrower layer |
| An embedding table of over 2¹⁶ elements | Look it up before the call |
| Over 200 operations, operands and numbers, or features cut into over 48 pieces | Split the message |

Nothing is fused for forward-mode derivatives, for your own messages under `torch.func`, on devices other than
the CPU and CUDA, or on CUDA for a sum over more than 2,048 columns.

## Linear layers

If there are fewer nodes than edges, a linear layer of concatenated or added inputs is split, and the parts
that depend on one node are computed once per node. A final linear layer runs after a sum or a mean.
Other matrix products run inside the kernel. The backward pass recomputes them, unless they take 24 MB or
less. A max, a min or `gk.attend` stores their result for each edge before reducing it.

`Linear(src - dst)` stays on the edges, because splitting it would lose precision for nearby points. If `src`
or `dst` is also concatenated with the difference, as in `layers.EdgeConv`, and has over four features, it is
split around a central point. The rounding error is then about 1e-7 of the two points' values, or of the
spread of all points if that is smaller. A sum of the two is always split, so write a difference with `-`.

## Memory

| Case | Kept for the backward pass | Temporary in the backward pass |
|---|---|---|
| Any message | The operands that its gradient reads | A few `[E, H]` tensors, if it sums features (*) |
| Matrix products on the edges | Those products, up to 24 MB | One `[E, F]` tensor (*) |
| Dropout | One byte per element | |
| Max and min | The winning edge of each output | |
| `gk.attend` | Its result, two numbers per node and head, and any `[E, H]` dropout mask | |
| Edge data `[E, 1, F]` shared by H heads | | One `[E, H, F]` tensor, if it needs a gradient |

(*) Only if both `src` and `dst` need gradients.

## Precision

A kernel computes in float32, or in float64 if any step does, and rounds once at the end. A float16 or
bfloat16 message is therefore more accurate fused than unfused. The CPU kernels give the same bits on every
run and for any number of threads, though rounding may change between releases. Dropout uses the mask that
torch would use for the same seed.

On the CPU, `exp`, `log`, `tanh`, `sigmoid`, `erf`, `expm1` and `log1p` have a relative error of at most 8
times the dtype's epsilon. `pow` uses `exp` and `log`, so its error grows with the logarithm of the result.
A matrix product differs from torch's in the last bits, and one that has moved to the nodes may give NaN
where torch gives infinity.

## Errors that plain torch does not raise

- Combining two per-edge tensors with different numbers of axes, such as `[E, F] * [E]`. Torch would line the
  edges up with the features if E equals F or F is 1. Use `unsqueeze(-1)`. `torch.func` skips this check.
- Editing an operand in place through another name, such as a captured `x`. Edit a clone.
- Editing edge data of over 8 columns in place before the backward pass that reads it. Edit a clone. Node
  operands and narrower edge data are copied, so `h += gk.propagate(..., src=h)` works.
- Reading a tensor's memory from a C extension that bypasses torch's operators. Call `data_ptr()` on it first.
"""

from typing import Any

from torch import Tensor

from ._operands import padded as _padded
from ._pure import pure as _pure

__all__ = [
    "copy_dst",
    "copy_edge",
    "copy_src",
    "src_add_dst",
    "src_add_edge",
    "src_dot_dst",
    "src_mul_edge",
]


@_pure
def copy_src(src: Tensor, dst: Any, edge: Any) -> Tensor:
    """Send the source node's features: `src`."""
    return src


@_pure
def copy_dst(src: Any, dst: Tensor, edge: Any) -> Tensor:
    """Send the destination node's own features: `dst`."""
    return dst


@_pure
def copy_edge(src: Any, dst: Any, edge: Tensor) -> Tensor:
    """Send the edge's features: `edge`."""
    return edge


@_pure
def src_mul_edge(src: Tensor, dst: Any, edge: Tensor) -> Tensor:
    """Multiply the source's features by the edge's, such as a weight: `src * edge`."""
    return _padded(src, edge) * _padded(edge, src)


@_pure
def src_add_edge(src: Tensor, dst: Any, edge: Tensor) -> Tensor:
    """Add the edge's features to the source's: `src + edge`."""
    return _padded(src, edge) + _padded(edge, src)


@_pure
def src_add_dst(src: Tensor, dst: Tensor, edge: Any) -> Tensor:
    """Add the features of the source and the destination: `src + dst`."""
    return _padded(src, dst) + _padded(dst, src)


@_pure
def src_dot_dst(src: Tensor, dst: Tensor, edge: Any) -> Tensor:
    """Take the dot product of the source and the destination over the last axis: `(src * dst).sum(-1)`."""
    return (src * dst).sum(-1)
