# The tests of `make test` on each system, with the oldest and the newest Python and torch that gnnkit supports.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.versions.python }}, torch ${{ matrix.versions.torch }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # macOS is on Apple silicon: torch has no wheels for Intel Macs.
        os: [ubuntu-latest, macos-latest, windows-latest]
        versions:
          - { python: "3.10", torch: "2.10" }
          # CleverCSV has no wheels for Python 3.15.
          - { python: "3.14", torch: "2.16" }
    defaults:
      run:
        shell: bash
    env:
      # PyMetis has no wheels for Windows.
      EXTRAS: test,onnx,notebooks${{ matrix.os != 'windows-latest' && ',metis' || '' }}
      TORCH: torch==${{ matrix.versions.torch }}.*
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.versions.python }}
      - name: Install, with torch's build for the CPU
        run: |
          python -m pip install uv
          uv pip install --system --torch-backend cpu "$TORCH" setuptools wheel --editable ".[$EXTRAS]"
      - name: Keep gloo on loopback, since a Mac runner's own name may not resolve
        if: runner.os == 'macOS'
        run: echo GLOO_SOCKET_IFNAME=lo0 >> "$GITHUB_ENV"
      - name: Check the kernels
        run: gnnkit doctor
      - name: Test
        env:
          OMP_NUM_THREADS: "1" # the workers already fill the cores
        run: python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "not parity and not triton_build and not cpp"
