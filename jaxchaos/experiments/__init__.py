"""The presets, and the figures of each paper."""
