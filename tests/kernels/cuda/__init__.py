"""Tests of the Triton back end. `make test-triton` runs those that need no GPU.

Checked without a GPU, on the Triton version in constraints.txt:

- The CPU's test tables pass in Triton's interpreter, at sizes that reach the code for hubs.
- Every configuration of the hand-written kernels builds for sm_80 and sm_90, with no register spills, and
  with atomics only in the unsorted scatter and the range check. Each template of the generated kernels builds
  with neither, for sample expressions, dtypes and widths. Other expressions may spill.
- Node and edge counts cause no recompilation, and a layer's forward pass on a `Graph` reads no value on the
  host.
- Kernels that are broken on purpose fail the first-use check, and the call falls back with one warning.

All but the last have also passed on Triton 3.9.0, and in part on 3.6.0.

Written for `make gpu`, but never run:

- The same tables on a GPU, and that its rounding passes the first-use check.
- That results repeat bit for bit. The interpreter cannot show a race.
- That a step never synchronises, and can be captured in a CUDA graph; the first-use check beside a real
  capture.
- Side streams, a second GPU, and device assertions.
- Every timing, and how much fits in eight minutes. `make gpu ARGS=--rehearse`, which `make parity` tests,
  runs the timings at toy sizes in the interpreter, and only collects the tests.

tests/devices runs layers, models, loaders and training on a simulated second device, which refuses mixed
devices and counts the host's waits. It uses the CPU's kernels, so it says nothing about Triton or Metal.
"""
