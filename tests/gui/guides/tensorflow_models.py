"""An untrained CNN for the guides. It runs in the TensorFlow worker."""

import studio.core.formats.tensorflow.worker  # noqa: F401 - it sets TensorFlow's environment

# isort: split
import keras
import tensorflow as tf


def cnn(path):
    keras.utils.set_random_seed(0)
    image = x = keras.Input((32, 32, 3), 1, name="image")
    for width in (16, 32, 64):
        x = keras.layers.MaxPool2D()(keras.layers.Conv2D(width, 3, padding="same", activation="relu")(x))
    model = keras.Model(image, keras.layers.Dense(10, name="scores")(keras.layers.Flatten()(x)))
    if path.suffix == ".tflite":
        path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    else:
        model.save(path)
