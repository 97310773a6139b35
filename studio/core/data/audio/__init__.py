"""Sound files as model inputs: reading and resampling, the features that models take, and the record of those."""
