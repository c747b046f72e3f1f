"""Speed against the peers. Run ``python -m benchmarks`` on a quiet machine."""
