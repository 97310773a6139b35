"""PyTorch. Files are read and recognised without torch; only the `worker` package imports it."""
