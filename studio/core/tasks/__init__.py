"""What a model does: decoding its outputs, drawing them and scoring them."""
