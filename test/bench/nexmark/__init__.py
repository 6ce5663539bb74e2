"""Nexmark, from docs/examples/nexmark: our speed and memory, and Flink's on the same events."""
