"""TensorFlow and Keras models. Only the `worker` package imports TensorFlow."""
