"""Compiled packages, run by examples/cpp and by libtorch's loader. Each compilation serves many tests."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import gnnkit as gk

from .models import SIZES, Calling, Molecules, Three, edited, graph, molecules

pytestmark = pytest.mark.cpp
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "cpp"
# These save compile time and leave the kernels as they are. `cpp.threads` is as on a large machine.
SETTINGS = {
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "aot_inductor.precompile_headers": False,
    "cpp.vec_isa_ok": True,
    "compile_threads": 1,
    "cpp.threads": 4,
    "cpp.min_chunk_size": 1,
}


def deployed(model, inputs, folder):
    from torch._inductor import config

    with config.patch(SETTINGS):
        gk.deploy(model, inputs, folder / "model.pt2")
    return folder / "model.pt2"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    prefix = f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}"
    subprocess.run(["cmake", "-S", EXAMPLE, "-B", folder, prefix], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "run_model"


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """The example has as many nodes as edges, and as features."""
    torch.manual_seed(0)
    model = Three()
    return model, deployed(model, graph(19, 19, 19), tmp_path_factory.mktemp("three"))


@pytest.fixture
def run(program, three, tmp_path):
    """The program has no PATH, and so no Python."""

    def run(x, edge_index):
        numbers = [*x.shape, edge_index.shape[1], *x.flatten().tolist(), *edge_index.T.flatten().tolist()]
        (tmp_path / "graph.txt").write_text(" ".join(map(str, numbers)))
        command = [program, three[1], tmp_path / "graph.txt"]
        return subprocess.run(command, env={"OMP_NUM_THREADS": "4"}, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("sizes", [(700, 9000), *SIZES], ids=str)
def test_cpp_gives_what_python_does(sizes, run, three):
    inputs = graph(*sizes, 19)
    done, expected = run(*inputs), three[0](*inputs)
    assert done.returncode == 0, done.stderr
    found = torch.tensor([*map(float, done.stdout.split())]).split([out.numel() for out in expected])
    torch.testing.assert_close(found, [out.flatten() for out in expected], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("row", "wrong"), [(0, -1), (1, -1), (0, 700), (1, 700), (0, 2**32), (1, -(2**63))])
def test_cpp_catches_an_index_out_of_range(row, wrong, run):
    x, edge_index = graph(700, 9000, 19)
    edge_index[row, 8000] = wrong
    done = run(x, edge_index)
    assert done.returncode == 1 and "run_model: " in done.stderr and not done.stdout
    assert "out of range" in done.stderr or "out of bounds" in done.stderr


@pytest.mark.parametrize(
    ("sizes", "message"), [((5, 4, 18), "x has shape [5, 18]; expected float32"), ((0, 1, 19), "out of")]
)
def test_cpp_catches_another_width_and_edges_with_no_nodes(sizes, message, run):
    done = run(*graph(*sizes))
    assert done.returncode == 1 and message in done.stderr


def test_no_kernel_can_throw_from_an_openmp_region(three):
    with zipfile.ZipFile(three[1]) as archive:
        sources = [archive.read(name) for name in archive.namelist() if name.endswith(".cpp")]
    assert sources and not any(b"omp parallel" in source for source in sources)


@pytest.mark.skipif(sys.platform != "linux", reason="needs ldd")
def test_neither_the_program_nor_the_package_links_python(program, three, tmp_path):
    shutil.unpack_archive(three[1], tmp_path, "zip")
    (library,) = tmp_path.rglob("*.so")
    environment = {**os.environ, "LD_LIBRARY_PATH": str(Path(torch.__file__).with_name("lib"))}
    for binary in (program, library):
        lines = subprocess.check_output(["ldd", binary], env=environment, text=True).splitlines()
        names = [line.split()[0] for line in lines]
        assert "libtorch_cpu.so" in names and not [name for name in names if "python" in name]


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    """A model in training mode, a `Graph` in the example, and a branch on a size."""

    def call(inner, kinds, *rest):
        return inner(kinds, *rest) * (1 if kinds.shape[0] < 1000 else 2)

    torch.manual_seed(0)
    model, (kinds, edge_index, *rest) = Calling(call, Molecules()), molecules(4, 4)
    with pytest.warns(UserWarning, match=r"refuse inputs unless inputs\[0\].size\(0\) < 1000"):
        path = deployed(model, (kinds, gk.Graph(edge_index, 4), *rest), tmp_path_factory.mktemp("pooled"))
    return model.eval(), torch._inductor.aoti_load_package(str(path))


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_batches_and_edge_features_of_any_size(sizes, pooled):
    (model, package), inputs = pooled, molecules(*sizes)
    torch.testing.assert_close(package(*inputs), model(*inputs))


def test_strided_inputs_are_read_as_they_are(pooled):
    (model, package), (kinds, edge_index, edge_attr, batch) = pooled, molecules(18, 30)
    inputs = kinds[::2], (edge_index // 2).T.contiguous().T, edge_attr[3].expand(30, 4), batch[9:]
    torch.testing.assert_close(package(*inputs), model(*inputs))


def replaced(slot, change):
    return lambda inputs: [change(t) if at == slot else t for at, t in enumerate(inputs)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda inputs: edited(inputs, 0, -1), "embedding is out of range"),
        (lambda inputs: edited(inputs, 0, 5), "out of"),
        (lambda inputs: edited(inputs, 3, -1), "out of"),
        (replaced(3, lambda t: t - 9), "out of"),
        (replaced(1, torch.Tensor.int), "inputs[1] has another dtype; expected int64 [2, "),
        (replaced(2, torch.Tensor.double), "inputs[2] has another dtype; expected float32"),
        (replaced(1, lambda t: t.T), "inputs[1] has shape [30, 2]"),
        (replaced(2, lambda t: t[:, :3]), "inputs[2] has shape [30, 3]"),
        (replaced(2, lambda t: t[1:]), "has shape [29, 4]; expected float32 [inputs[1].size(1), 4]"),
        (replaced(3, lambda t: t[1:]), "inputs[3] has shape [8]"),
        (replaced(0, lambda t: t[:, None]), "inputs[0] has shape [9, 1]"),
        (replaced(0, lambda t: t[0]), "inputs[0] has shape []"),
        (replaced(2, lambda t: t.to("meta")), "inputs[2] is not on the CPU"),
        (replaced(2, torch.Tensor.to_sparse), "inputs[2] is not dense"),
        (lambda inputs: inputs[:3], "size to be 4"),
        (lambda inputs: molecules(1000, 3), "not recorded for this size; expected inputs[0].size(0) < 1000"),
    ],
)
def test_bad_input_is_refused_and_the_package_carries_on(spoil, message, pooled, capfd):
    (model, package), inputs = pooled, molecules(9, 30)
    with pytest.raises(RuntimeError) as error:
        package.loader.run(list(spoil(inputs)))
    assert message in f"{error.value} {capfd.readouterr().err}"  # an older torch only prints the reason
    torch.testing.assert_close(package(*inputs), model(*inputs))


def test_the_metadata_lists_the_inputs(pooled):
    assert pooled[1].get_metadata()["inputs"].split("; ")[:2] == [
        "inputs[0]: int64 [inputs[0].size(0)]",
        "inputs[1]: int64 [2, inputs[1].size(1)]",
    ]
