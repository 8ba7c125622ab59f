"""Statistics and figures of any run."""
