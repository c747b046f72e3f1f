"""The C++ that a package runs before its kernels.

AOTInductor trusts its inputs: it reads any dtype, shape and strides as if they were the example's. Its own
checks need an environment variable, and even then compare no input with another.
"""

import json
from collections.abc import Callable
from typing import Any

from torch.export import ExportedProgram

from ._sizes import conditions, input_shapes, input_values, size_names, spelled

FUNCTION = "gnnkit_accept_inputs"
_HELPERS = """
template <typename T>
static T gnnkit_ask(AOTITorchError (*question)(AtenTensorHandle, T*), AtenTensorHandle tensor) {
    T answer;
    AOTI_TORCH_ERROR_CODE_CHECK(question(tensor, &answer));
    return answer;
}

static void gnnkit_require(bool holds, const char* problem, const char* expected) {
    if (!holds) throw std::runtime_error(std::string("gnnkit: ") + problem + "; expected " + expected);
}

// A size of -1 stands for any.
static void gnnkit_require_shape(
        AtenTensorHandle tensor, std::vector<int64_t> shape, const char* name, const char* expected) {
    const int64_t rank = gnnkit_ask(aoti_torch_get_dim, tensor);
    const int64_t* sizes = gnnkit_ask(aoti_torch_get_sizes, tensor);
    bool fits = rank == static_cast<int64_t>(shape.size());
    for (int64_t i = 0; fits && i < rank; ++i) fits = shape[i] == -1 || shape[i] == sizes[i];
    if (fits) return;
    std::string problem = std::string(name) + " has shape [";
    for (int64_t i = 0; i < rank; ++i) problem += (i ? ", " : "") + std::to_string(sizes[i]);
    gnnkit_require(false, (problem + "]").c_str(), expected);
}

static void gnnkit_require_kind(
        AtenTensorHandle tensor, int32_t dtype, const char* name, const char* expected) {
    const char* problem = nullptr;
    if (!gnnkit_ask(aoti_torch_is_defined, tensor)) problem = " is undefined";
    else if (gnnkit_ask(aoti_torch_get_device_type, tensor) != aoti_torch_device_type_cpu())
        problem = " is not on the CPU";
    else if (gnnkit_ask(aoti_torch_get_layout, tensor) != aoti_torch_layout_strided())
        problem = " is not dense";
    else if (gnnkit_ask(aoti_torch_get_dtype, tensor) != dtype) problem = " has another dtype";
    if (problem) gnnkit_require(false, (std::string(name) + problem).c_str(), expected);
}

static void gnnkit_make_contiguous(RAIIAtenTensorHandle& tensor) {
    if (gnnkit_ask(aoti_torch_is_contiguous, tensor.get())) return;
    const int64_t rank = gnnkit_ask(aoti_torch_get_dim, tensor.get());
    const int64_t* sizes = gnnkit_ask(aoti_torch_get_sizes, tensor.get());
    std::vector<int64_t> strides(rank, 1);
    for (int64_t i = rank - 1; i > 0; --i) strides[i - 1] = strides[i] * sizes[i];
    AtenTensorHandle handle;
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(
        rank, sizes, strides.data(), gnnkit_ask(aoti_torch_get_dtype, tensor.get()),
        aoti_torch_device_type_cpu(), 0, &handle));
    RAIIAtenTensorHandle copy(handle);
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(copy.get(), tensor.get(), 0));
    tensor = std::move(copy);
}
"""


def signatures(program: ExportedProgram, names: list[str]) -> list[str]:
    """What each input must be, as ``float32 [edge_index.size(1), 3]``."""
    sizes = size_names(program, names)
    return [
        f"{_dtype(value)} [{', '.join(spelled(size, sizes) for size in shape)}]"
        for value, shape in zip(input_values(program), input_shapes(program), strict=True)
    ]


def source(program: ExportedProgram, names: list[str], as_cpp: Callable[[Any], str]) -> str:
    """Defines `FUNCTION`, which throws for inputs that do not fit, and makes the others contiguous."""
    shapes, sizes = input_shapes(program), size_names(program, names)
    labels = [", ".join(map(_quoted, pair)) for pair in zip(names, signatures(program, names), strict=True)]

    def require_shape(slot: int, write: Callable[[Any], str]) -> str:
        shape = ", ".join(map(write, shapes[slot]))
        return f"gnnkit_require_shape(inputs[{slot}], {{{shape}}}, {labels[slot]});"

    # The handles are owned while anything may throw, or each refusal would leak the inputs.
    lines = [f"auto inputs = steal_from_raw_handles_to_raii_handles(handles, {len(names)});"]
    for slot, value in enumerate(input_values(program)):
        lines.append(
            f"gnnkit_require_kind(inputs[{slot}], aoti_torch_dtype_{_dtype(value)}(), {labels[slot]});"
        )
        lines.append(require_shape(slot, lambda size: str(size) if size.is_number else "-1"))
    for symbol, (slot, axis, _) in sizes.items():
        lines.append(
            f"const int64_t {symbol} = gnnkit_ask(aoti_torch_get_sizes, inputs[{slot}].get())[{axis}];"
        )
    lines += [require_shape(slot, as_cpp) for slot in range(len(names))]
    for holds, _ in conditions(program):
        expected = _quoted(spelled(holds, sizes))
        lines.append(
            f'gnnkit_require({as_cpp(holds)}, "the model was not recorded for this size", {expected});'
        )
    lines.append("for (auto& input : inputs) gnnkit_make_contiguous(input);")
    lines.append("for (auto& input : inputs) *handles++ = input.release();")
    body = "".join(f"    {line}\n" for line in lines)
    return f"{_HELPERS}\nAOTI_NOINLINE static void {FUNCTION}(AtenTensorHandle* handles) {{\n{body}}}\n"


def _dtype(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
