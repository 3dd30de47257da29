"""Generated tasks for the benchmarks of language models."""
