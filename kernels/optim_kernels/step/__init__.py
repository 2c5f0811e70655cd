"""The fused loop of a step, its storage formats, and binding arrays to it."""
