"""Model > Evaluate: scoring a model on labelled data, and looking at where it goes wrong."""
