"""Everything that imports torch. It runs in a worker."""
