"""What `trial.py` is made of."""
