"""TensorFlow and Keras models. Whatever imports TensorFlow lies in `runtime`, and runs in a worker."""
