"""`make gpu`: tests and timings on a machine with a card. docs/gpu.md describes the report."""
