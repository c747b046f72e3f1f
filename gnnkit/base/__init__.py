"""Internal: errors, limits, paths, the atomic writer, and questions about torch's modes."""

from .dtypes import widened
from .errors import (
    FileError,
    InputError,
    InputIndexError,
    InputTypeError,
    check_choice,
    check_count,
    check_device,
    check_integers,
    check_probability,
    check_tensor,
    describe,
)
from .files import FilePath, as_path, cache_folder
from .limits import LARGE, check_room
from .modes import (
    arithmetic_state,
    assert_on_device,
    can_transform_function,
    decompose,
    has_hooks,
    has_tangents,
    hooks_saved_tensors,
    is_batched,
    is_exporting_onnx,
    is_final_backward,
    is_in_host_memory,
    is_opaque,
    is_traced,
    is_watched,
    may_break_graph,
    may_differentiate,
    may_synchronise,
    nests_forward_mode,
    never_compiled,
    no_torch_function,
    refuse_jit_trace,
    refusing,
    reshape_untracked,
    transforms_active,
    version_of,
    watch,
    without_storage,
)
from .replace import replacing, write_atomically
