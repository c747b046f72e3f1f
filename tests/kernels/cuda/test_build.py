"""Every configuration builds for real cards, with none present."""

import functools

import pytest
import torch

pytestmark = pytest.mark.triton_build
triton = pytest.importorskip("triton")
if triton.knobs.runtime.interpret:
    pytest.skip("the interpreter builds nothing", allow_module_level=True)

from . import configurations  # noqa: E402

SHARES = 2  # so that test workers can share the building
sources = functools.cache(configurations.every_configuration)


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("capability", [80, 90])
def test_it_builds_without_spills_and_only_scatter_has_atomics(capability, share):
    assert len(sources()) > 40
    for name in sorted(sources())[share::SHARES]:
        code, resources = configurations.build(sources()[name], capability)
        assert resources["STACK"] == resources["LOCAL"] == 0, name
        assert ("atom.global" in code["ptx"] or "red.global" in code["ptx"]) == name.startswith(
            ("_scatter", "_summarise")
        ), name
        if "VECTOR=1" not in name and "VECTOR" in name:
            assert "ld.global.v4" in code["ptx"], name


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_no_size_chooses_a_configuration_outside_those_built(dtype):
    def launch_at(sizes, widths):
        return set(
            configurations.record(
                lambda: [configurations.launch_everything(dtype, torch.int32, w, *sizes) for w in widths]
            )
        )

    usual = launch_at((3, 2000), [64])
    for sizes in [(1, 1), (16, 16), (17, 129), (32, 4096), (5, 40_001)]:
        assert launch_at(sizes, [64]) <= usual
    assert launch_at((3, 200), range(1, 140)) <= set(sources())


@pytest.mark.parametrize(
    ("case", "capability"),
    [
        ((torch.float32, 4, 32), 80),
        ((torch.float32, 4, 32), 90),
        ((torch.bfloat16, 1, 100), 90),
        ((torch.float16, 8, 1), 80),
        ((torch.float64, 3, 7), 80),
        ((torch.float32, 1, 2048), 90),
    ],
    ids=str,
)
def test_generated_kernels_build_without_spills_or_atomics(case, capability):
    sources, wide = configurations.generated(case), []
    assert len(sources) >= 10
    for name, source in sources.items():
        code, resources = configurations.build(source, capability)
        # CUDA's sine and cosine reduce a huge angle in an array on the stack.
        has_waves = "tl.sin(" in source.fn.src or "tl.cos(" in source.fn.src
        assert resources["STACK"] <= 48 * has_waves and resources["LOCAL"] == 0, name
        assert "atom.global" not in code["ptx"] and "red.global" not in code["ptx"], name
        if name.startswith("program"):  # merging computes in float64, two columns to a thread
            wide.append("ld.global.v4" in code["ptx"])
    assert sum(wide) > 0.8 * len(wide) or case[2] % 8  # a few kernels read only a number for each head


def test_generated_kernels_do_not_depend_on_the_size_of_the_graph():
    cases = [(torch.float32, 2, 4, *sizes) for sizes in [(3, 200), (2, 65), (16, 160), (17, 4096)]]
    assert len(configurations.generated(*cases)) == len(configurations.generated(cases[0]))
