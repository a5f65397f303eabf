"""Whether a GPU is healthy, and which of many is not."""
