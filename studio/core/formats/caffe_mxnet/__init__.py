"""What Caffe and MXNet share: a text file that lists the layers, and a binary one with their weights."""
