"""Run tests on emulated 64-bit Arm. `make test-arm` runs this, on Debian.

The first run unpacks Debian's arm64 Python and the aarch64 wheels into `.arm/`. That needs no root, and
leaves the system's packages alone. `.arm/python` then runs any script under qemu. Arguments go to pytest, and
if they name no tests, those in `CHOSEN` run.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HOME = ROOT / ".arm"
SYSTEM, SITE, PYTHON = HOME / "system", HOME / "site", HOME / "python"

CPU = "neoverse-n1"  # as in Graviton 2: NEON with half precision, and no SVE
DEBIAN = ["python3", "libstdc++6"]
# The oldest that gnnkit supports. Its aarch64 wheel is built for the CPU alone, and later ones for CUDA.
TORCH = "torch==2.10.0"
# pip would choose torch's dependencies for the host, and so add CUDA's. The second row has the others.
WHEELS = [
    *["numba", "scipy", "networkx", "platformdirs", "safetensors", "pytest", "hypothesis"],
    *["filelock", "fsspec", "jinja2", "setuptools", "sympy", "typing-extensions"],
]
PLATFORMS = ["manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64"]

# Emulation is slow, so these are a few cases for each family of CPU kernel, forward and backward.
CHOSEN = {
    "ops/test_tables.py": [
        "test_floats[numba-shuffled-sum-torch.float16]",
        "test_floats[numba-shuffled-mean-torch.bfloat16]",
        "test_floats[numba-shuffled-max-torch.float32]",
        "test_floats[numba-sorted-min-torch.float16]",
        "test_floats[numba-csr-softmax-torch.bfloat16]",
        "test_floats[numba-csr-logsumexp-torch.float64]",
        "test_widths[numba-shuffled-sum-100]",
        "test_product[numba-shuffled-torch.float64]",
        "test_integers[numba-csr-torch.int8]",
        "test_gathers[numba-7-torch.float16]",
        "test_gathers[numba-100-torch.float32]",
        "test_each_row_of_a_many_row_indptr_counts_from_its_own_start[numba]",
    ],
    "kernels/test_cpu.py": [
        "test_results_do_not_depend_on_the_thread_count",
        "test_python_threads_may_share_an_edge_index",
        "test_half_types_round_as_torch_does",
    ],
    "kernels/test_products.py": ["test_the_result_and_its_gradients_are_exact[own-(97, 7, 100)-bias]"],
    "kernels/test_symbols.py": ["test_far_sines_come_from_the_c_library"],
    "messages/test_fused_functions.py": [
        "test_the_cpus_functions_are_accurate_over_their_whole_range",
        "test_functions_of_one_argument[numba-softplus]",
        "test_functions_of_one_argument[numba-rsqrt]",
        "test_functions_of_one_argument[numba-floor]",
        "test_functions_of_two_arguments[numba-pow]",
        "test_functions_of_two_arguments[numba-maximum]",
    ],
    "messages/test_fused_kernels.py": [
        "test_reductions[numba-max-hubs-shuffled]",
        "test_attention_with_a_message_as_value[numba-hubs-shuffled]",
        "test_heads_and_widths[numba-(3, 5)]",
        "test_dtypes_round_once[numba-torch.float16]",
        "test_dtypes_round_once[numba-torch.bfloat16]",
    ],
    "messages/test_products.py": [
        "test_every_reduction_on_hubs[numba-mlp-sum]",
        "test_values_and_two_derivatives[numba-scaled product]",
        "test_values_and_two_derivatives[numba-embedding]",
        "test_widths_in_float32[numba-50-32]",
    ],
    "loaders/test_neighbors.py": [
        "test_blocks_hold_the_right_number_of_real_edges[[2, 4, 1]-None-shuffled-False]",
        "test_blocks_hold_the_right_number_of_real_edges[[2, 4, 1]-weight-sorted-True]",
    ],
    "loaders/test_links.py": ["test_a_full_fanout_is_the_graph_without_those_edges[True]"],
    "loaders/test_typed.py": [
        "test_each_node_draws_from_the_edges_before_its_seed[fanout0-True-False]",
        "test_rows_of_every_length_are_put_in_order_of_time[random]",
    ],
    "transforms/test_fps.py": ["test_matches_brute_force[uniform-0.25-True]"],
    "transforms/test_neighbours.py": ["test_large_and_small_graphs_share_a_batch[2-0.05]"],
    "transforms/test_periodic.py": ["test_a_face_centred_crystal_has_its_known_shells"],
}


def run(*command, **options):
    if subprocess.run(list(map(str, command)), **options).returncode:
        sys.exit(f"failed: {shlex.join(map(str, command))}")


def unpack_system():
    """apt gets lists and a cache of its own, and believes that it is on an empty arm64 system."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        sys.exit("the arm64 Python comes from Debian's packages: run this on Debian, or in a container of it")
    with tempfile.TemporaryDirectory(dir=HOME) as folder:
        work = Path(folder)
        (work / "lists/partial").mkdir(parents=True)
        (work / "archives/partial").mkdir(parents=True)
        (work / "status").touch()
        settings = {
            "APT::Architecture": "arm64",
            "APT::Architectures": "arm64",
            "APT::Sandbox::User": "root",  # apt's own user cannot enter this folder
            "Dir::Cache": work,
            "Dir::State": work,
            "Dir::State::status": work / "status",
        }
        apt = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", *DEBIAN)
        for package in sorted(work.glob("archives/*.deb")):
            run("dpkg-deb", "--extract", package, SYSTEM)
    # Since Debian 13, packages put everything in /usr and count on this link.
    if not (SYSTEM / "lib").exists():
        (SYSTEM / "lib").symlink_to("usr/lib")


def install_wheels():
    version = (SYSTEM / "usr/bin/python3").resolve().name.removeprefix("python")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", SITE, "--only-binary=:all:"]
    pip += ["--python-version", version, *(f"--platform={name}" for name in PLATFORMS)]
    run(*pip, "--no-compile", "--no-deps", TORCH)
    run(*pip, "--no-compile", "--constraint", ROOT / "constraints.txt", *WHEELS)


def set_up():
    stamp = HOME / "installed"
    wanted = repr([DEBIAN, TORCH, WHEELS, (ROOT / "constraints.txt").read_text(encoding="utf-8")])
    if stamp.exists() and stamp.read_text(encoding="utf-8") == wanted:
        return
    print(f"Setting up an arm64 Python in {HOME}, which takes a few minutes", flush=True)
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir()
    unpack_system()
    install_wheels()
    stamp.write_text(wanted, encoding="utf-8")


def write_launcher(qemu):
    """Python takes the launcher for `sys.executable`, so the processes that tests start are emulated too."""
    command = [qemu, "-cpu", CPU, "-L", SYSTEM, "-0", PYTHON, SYSTEM / "usr/bin/python3"]
    lines = [
        "#!/bin/sh",
        "unset PYTHONDONTWRITEBYTECODE",
        f"export PYTHONNOUSERSITE=1 PYTHONHOME={shlex.quote(str(SYSTEM / 'usr'))}",
        f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{shlex.quote(str(SITE))}',
        f'exec {shlex.join(map(str, command))} "$@"',
    ]
    PYTHON.write_text("\n".join(lines) + "\n", encoding="utf-8")
    PYTHON.chmod(0o755)


def chosen_tests():
    return [f"tests/{file}::{name}" for file, names in CHOSEN.items() for name in names]


def main(arguments):
    qemu = shutil.which("qemu-aarch64-static") or shutil.which("qemu-aarch64")
    if qemu is None:
        sys.exit("qemu-aarch64 is not on PATH. Install it with: sudo apt-get install qemu-user-static")
    set_up()
    write_launcher(qemu)
    names_tests = any(word and (ROOT / word.partition("::")[0]).exists() for word in arguments)
    command = [PYTHON, "-m", "pytest", *arguments, *([] if names_tests else chosen_tests())]
    # Tests of threading set their own count.
    return subprocess.run(command, cwd=ROOT, env={**os.environ, "OMP_NUM_THREADS": "1"}).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
