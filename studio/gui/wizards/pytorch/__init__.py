"""The convert wizard's page for PyTorch files."""
