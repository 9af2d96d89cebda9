"""Real engines and a small real model, for the tests and the benchmarks. Not part of the package."""
