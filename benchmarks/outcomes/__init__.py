"""A benchmark of uncertain outcomes. docs/benchmarks.md has the method."""
