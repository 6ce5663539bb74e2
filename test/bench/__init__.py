"""Benchmarks of streams beside plain tables. `make bench ARGS=--help` lists the cases."""
