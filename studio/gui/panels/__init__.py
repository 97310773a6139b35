"""The panels around the canvas. `app/panels.py` lists them."""
