"""An untrained CNN for the guides. It runs in the TensorFlow worker."""

import numpy as np
import tensorflow as tf

import studio.core.formats.tensorflow.worker  # noqa: F401 - it sets TensorFlow's environment
from tests.gui.guides.made_up_data import RATE, tone

# isort: split
import keras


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


def keywords(path):
    """A frozen graph that starts from a WAV file, as TensorFlow's speech commands do. It tells high tones from low."""
    random, v1 = np.random.default_rng(0), tf.compat.v1
    kernel = random.normal(0, 0.05, (4, 4, 1, 16)).astype("f4")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        sound = tf.audio.decode_wav(v1.placeholder(tf.string, [], "wav"), 1, RATE)
        power = tf.raw_ops.AudioSpectrogram(input=sound.audio, window_size=640, stride=320, magnitude_squared=True)
        mfcc = tf.raw_ops.Mfcc(spectrogram=power, sample_rate=sound.sample_rate, dct_coefficient_count=10)
        features = tf.nn.relu(tf.nn.conv2d(tf.reshape(mfcc, [1, 49, 10, 1]), kernel, 2, "VALID"))
        flat = tf.reshape(tf.nn.avg_pool2d(features, (23, 1), 1, "VALID"), [1, -1])
        labels = np.arange(200) % 2
        tones = [{sound.audio: tone(random, not label)[:, None], sound.sample_rate: RATE} for label in labels]
        heard = np.concatenate([session.run(flat, each) for each in tones])
        weights = np.linalg.solve(heard.T @ heard + 10 * np.eye(64), heard.T @ (4 * np.eye(2)[labels] - 2))
        tf.nn.softmax(tf.matmul(flat, weights.astype("f4")), name="scores")
    path.write_bytes(graph.as_graph_def().SerializeToString())
