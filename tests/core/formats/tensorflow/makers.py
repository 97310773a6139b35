"""Builds and saves models. It runs in the TensorFlow worker."""

import importlib
import json
import zipfile

import numpy as np

import studio.core.formats.tensorflow.worker  # noqa: F401 - it sets TensorFlow's environment

# isort: split
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1


def _random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("f4")


def _keras(version):
    keras = importlib.import_module("keras" if version == 3 else "tf_keras")
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    return keras


def _write(graph, path):
    tf.io.write_graph(graph, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")


def _signature(inputs, outputs):
    return v1.saved_model.predict_signature_def(inputs, outputs)


def training_run(folder):
    """What a TensorFlow 1 script leaves: a graph with its loss, optimizer and switches. Gives an input and results."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 8, 8, 3], "x")
        labels, keep = v1.placeholder(tf.int32, [None], "labels"), v1.placeholder(tf.float32, name="keep_prob")
        training = v1.placeholder(tf.bool, [], "is_training")

        def weight(name, *shape, plain=False):
            return v1.Variable(np.abs(_random(*shape)) + 0.5 if plain else _random(*shape) * 0.3, name=name)

        first = tf.nn.conv2d(x, weight("w1", 3, 3, 3, 4), 1, "SAME", name="conv1")
        gamma, beta, mean, variance = (weight(name, 4, plain=True) for name in ("gamma", "beta", "mean", "variance"))
        v1.disable_control_flow_v2()
        normal = tf.cond(
            training,
            lambda: v1.nn.fused_batch_norm(first, gamma, beta)[0],
            lambda: v1.nn.fused_batch_norm(first, gamma, beta, mean, variance, is_training=False)[0],
        )
        second = tf.nn.conv2d(tf.nn.relu(normal, "relu1"), weight("w2", 3, 3, 4, 6), 2, "SAME", name="conv2")
        features = tf.reduce_mean(tf.nn.relu(tf.nn.bias_add(second, weight("b2", 6))), [1, 2], name="features")
        logits = tf.matmul(v1.nn.dropout(features, keep_prob=keep), weight("w3", 6, 5), name="logits")
        scores = tf.nn.softmax(logits, name="scores")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
        v1.enable_control_flow_v2()
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "run" / "model.ckpt"), global_step=100)
        _write(graph.as_graph_def(), folder / "run" / "graph.pbtxt")
        _write(graph.as_graph_def(), folder / "alone" / "unfrozen.pb")
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["scores"])
        for name in ("frozen.pb", "frozen.pbtxt"):
            _write(frozen, folder / name)
        builder = v1.saved_model.Builder(str(folder / "old_saved_model"))
        signatures = {
            "serving_default": _signature({"image": x}, {"scores": scores}),
            "embed": _signature({"image": x}, {"embedding": features}),
        }
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
        given = _random(2, 8, 8, 3)
        wanted = {"x": x, "scores": scores, "features": features, "relu1": graph.get_tensor_by_name("relu1:0")}
        return session.run(wanted, {x: given, keep: 1.0, training: False})


def _inverted_residuals(keras):
    layers = keras.layers
    picture = keras.Input((16, 16, 3), name="picture")
    x = layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same", use_bias=False)(picture)))
    wide = layers.ZeroPadding2D(1)(layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(16, 1)(x))))
    wide = layers.ReLU(6.0)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, use_bias=False)(wide)))
    x = layers.Add()([x, layers.BatchNormalization()(layers.Conv2D(8, 1, use_bias=False)(wide))])
    pooled = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x))
    return keras.Model(picture, layers.Dense(5, activation="softmax", name="predictions")(pooled))


def _mobilenet_v2(keras):
    return keras.applications.MobileNetV2(input_tensor=keras.Input((224, 224, 3), name="picture"), weights=None)


def _fitted(model):
    """With batch norms that suit its random weights, so that its activations neither vanish nor saturate."""
    rng = np.random.default_rng(0)
    for layer in model.layers:
        if type(layer).__name__ == "BatchNormalization":
            layer.momentum = 0.0
            for weight, low, high in ((layer.gamma, 0.3, 0.6), (layer.beta, 0.3, 0.9)):
                weight.assign(rng.uniform(low, high, weight.shape).astype("f4"))
    model(_random(4, *model.input_shape[1:]), training=True)
    return model


def every_format(folder, network="inverted_residuals"):
    """One network, whose input is called picture, in every format. Gives an input and Keras's answer to it."""
    build = globals()[f"_{network}"]
    new = _fitted(build(_keras(3)))
    old = build(_keras(2))
    old.set_weights(new.get_weights())
    for version, model in ((3, new), (2, old)):
        model.save(str(folder / f"keras{version}.h5"))
        model.save(str(folder / f"keras{version}.keras"))
    (folder / "apart.json").write_text(old.to_json())
    old.save_weights(str(folder / "apart.h5"))
    new.export(str(folder / "saved_model"), verbose=False)
    given = _random(1, *new.input_shape[1:], seed=1)
    expected, weights = new(given).numpy(), new.get_weights()
    with tf.Graph().as_default() as graph, v1.Session() as session:
        model = build(importlib.import_module("tf_keras"))
        for variable, value in zip(model.weights, weights, strict=True):
            session.run(variable.initializer, {variable.initializer.inputs[1]: value})
        v1.train.Saver().save(session, str(folder / "checkpoint" / "model"))
        v1.saved_model.simple_save(
            session, str(folder / "old_saved_model"), {"picture": model.input}, {"p": model.output}
        )
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), [model.output.op.name])
    for name in ("frozen.pb", "frozen.pbtxt"):
        _write(frozen, folder / name)
    return given, expected


def as_tflite(source, path, precision):
    model = _keras(3).saving.load_model(source)
    shape = (1, *model.input_shape[1:])
    function = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([convert_variables_to_constants_v2(function)])
    if precision == "int8":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([_random(*shape, seed=seed)] for seed in range(4))
    path.write_bytes(converter.convert())


def _transformer(keras):
    layers, tokens = keras.layers, keras.Input((6,), dtype="int32", name="x")
    x = layers.Embedding(20, 8)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return keras.Model(tokens, layers.Dense(3, activation="gelu")(x))


def _recurrent(keras):
    layers, tokens = keras.layers, keras.Input((6,), dtype="int32", name="x")
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(layers.Embedding(20, 8, mask_zero=True)(tokens))
    return keras.Model(tokens, layers.GRU(3)(x))


def _arithmetic(keras):
    x = keras.Input((4, 4, 3), name="x")
    scaled = keras.layers.Add()([x / 127.5 - 1.0, x * x + x])
    return keras.Model(x, keras.layers.Conv2D(2, 3, padding="same", dilation_rate=2)(scaled)[:, 1:])


def keras_net(path, version, network):
    """Gives an input, called x, and Keras's answer to it."""
    model = globals()[f"_{network}"](_keras(version))
    model.save(str(path))
    is_text = "int" in str(model.input.dtype)
    given = np.array([[3, 7, 1, 19, 0, 0], [5, 5, 2, 8, 9, 4]], "i4") if is_text else _random(2, *model.input_shape[1:])
    return given, model(given).numpy()


def compiled_with_a_custom_loss(path):
    keras = _keras(3)

    class Focal(keras.losses.Loss):
        def call(self, truth, guess):
            return (truth - guess) ** 2

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile("sgd", Focal())
    model.save(str(path))


def with_a_custom_layer(path, version):
    keras = _keras(version)

    class Doubling(keras.layers.Layer):
        def call(self, x):
            return x * 2

    keras.Sequential([keras.Input((3,)), Doubling()]).save(str(path))


def with_a_lambda(path, version, marker):
    """Calling the layer makes the file `marker`."""
    keras = _keras(version)
    touching = keras.layers.Lambda(lambda x, name: (open(name, "w").close(), x)[1], arguments={"name": str(marker)})
    keras.Sequential([keras.Input((3,)), touching]).save(str(path))
    marker.unlink()


def with_an_activation(path, version, module, name):
    keras = _keras(version)
    keras.Sequential([keras.Input((3,)), keras.layers.Activation("relu")]).save(str(path))
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    named = {"module": module, "class_name": "function", "config": name, "registered_name": name}
    members["config.json"] = members["config.json"].replace(b'"relu"', json.dumps(named).encode())
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)


def reaching_out(path, kind, marker):
    """A graph from x to y with an operator that uses the file `marker`, or Python."""

    def written():
        with tf.control_dependencies([tf.io.write_file(str(marker), "ran", name="two")]):
            return tf.identity(x)

    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [1, 3], "x")
        two = tf.constant(2.0, name="two")
        if kind == "PyFunc":
            y = v1.py_func(lambda value: value, [x], tf.float32)
        elif kind == "ReadFile":
            y = x + tf.io.decode_raw(tf.io.read_file(str(marker)), tf.float32)
        elif kind == "ordering":
            y = written()
        else:
            y = tf.cond(tf.reduce_sum(x) < 1e9, written, lambda: x)
        tf.multiply(y, two, "y")
    _write(graph.as_graph_def(), path)


def saved_model_that_writes(folder, marker):
    """Its set-up operator, which TensorFlow's loader runs, writes the file `marker`."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [1, 3], "x")
        builder, signature = v1.saved_model.Builder(str(folder)), _signature({"x": x}, {"y": tf.tanh(x)})
        set_up = tf.io.write_file(str(marker), "ran")
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, main_op=set_up)
        builder.save()


def odd_graphs(folder):
    with tf.Graph().as_default() as graph:
        sound = tf.audio.decode_wav(v1.placeholder(tf.string, [], "wav"), 1, 1600)
        spectrogram = tf.raw_ops.AudioSpectrogram(input=sound.audio, window_size=480, stride=320)
        mfcc = tf.raw_ops.Mfcc(spectrogram=spectrogram, sample_rate=sound.sample_rate, dct_coefficient_count=10)
        tf.matmul(tf.reshape(mfcc, [-1, 40]), _random(40, 3), name="words")
    _write(graph.as_graph_def(), folder / "audio.pb")
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, None, "x")
        padded = tf.pad(tf.nn.bias_add(x, [0.5]), [[0, 0], [1, 1], [1, 1], [0, 0]])
        stored = tf.constant(np.arange(18).reshape(3, 3, 1, 2), tf.quint8)
        tf.nn.conv2d(padded, tf.quantization.dequantize(stored, -1.0, 1.0, "MIN_FIRST"), 1, "SAME", name="y")
    _write(graph.as_graph_def(), folder / "any_picture.pb")
    with tf.Graph().as_default() as graph:
        tf.tanh(v1.placeholder(tf.float32, None, "x"), "y")
    _write(graph.as_graph_def(), folder / "shapeless.pb")
    with tf.Graph().as_default() as graph:
        dense = tf.matmul(v1.placeholder(tf.float32, [3, 4], "x"), _random(4, 3), name="dense")
        tf.linalg.cholesky(dense, name="y")
    _write(graph.as_graph_def(), folder / "odd_ending.pb")
    with tf.Graph().as_default() as graph:
        tf.linalg.cholesky(v1.placeholder(tf.float32, [3, 3], "x"), name="y")
    _write(graph.as_graph_def(), folder / "odd_throughout.pb")


def pyramid(path):
    """As MTCNN does, a TensorFlow 1 loop gathers a varying number of rows, and a branch is empty if there are none."""
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, factor = v1.placeholder(tf.float32, [None, 4], "x"), v1.placeholder(tf.float32, [], "factor")

        def step(count, scale, found):
            return count + 1, scale * factor, found.write(count, tf.boolean_mask(x, x[:, 0] < scale) * scale)

        start = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 4])
        rows = tf.while_loop(lambda _, scale, found: scale > 0.1, step, (0, 1.0, start))[2].concat()
        y = tf.cond(tf.shape(rows)[0] > 0, lambda: tf.tanh(rows), lambda: tf.zeros([0, 4]))
        tf.multiply(y[: tf.shape(y)[0] - 1], tf.cast(tf.rank(tf.squeeze(x)), tf.float32), "y")
        feeds = {"x:0": _random(9, 4), "factor:0": np.array(0.6, "f4")}
        expected = session.run("y:0", feeds)
    v1.enable_control_flow_v2()
    _write(graph.as_graph_def(), path)
    return feeds, expected


def saved_model_with_inner_inputs(folder):
    with tf.Graph().as_default(), v1.Session() as session:
        parsed = tf.identity(tf.strings.to_number(v1.placeholder(tf.string, [1, 3], "text")))
        gain = v1.placeholder_with_default([2.0], [1], "gain")
        signature = _signature({"x": parsed, "gain": gain}, {"y": tf.tanh(parsed) * gain})
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()


def keyword_spotter(folder, rate, squared, settings):
    """Writes a graph that starts with an MFCC and a sound for it, and returns TensorFlow's MFCC of that."""
    time = np.arange(7000)
    samples = np.sin(time**2 / 5000) / 3 + np.random.default_rng(0).normal(0, 0.02, time.shape)
    wav = tf.audio.encode_wav(samples.astype("f4")[:, None], rate).numpy()
    (folder / "word.wav").write_bytes(wav)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        sound = tf.audio.decode_wav(v1.placeholder(tf.string, [], "wav"), 1, 8000)
        power = tf.raw_ops.AudioSpectrogram(input=sound.audio, window_size=640, stride=320, magnitude_squared=squared)
        mfcc = tf.raw_ops.Mfcc(spectrogram=power, sample_rate=sound.sample_rate if rate == 16000 else rate, **settings)
        flat = tf.reshape(mfcc, [1, -1], "flat")
        tf.matmul(flat, _random(flat.shape[1], 3), name="words")
        _write(graph.as_graph_def(), folder / "spotter.pb")
        return session.run(mfcc, {"wav:0": wav})


def stateful(path, kind):
    """Saves a model that remembers its earlier runs. Gives an input, and the answers of three runs on it."""
    x = _random(1, 2, 3)
    if kind == "module":
        module = tf.Module()
        module.total, module.last = tf.Variable(tf.zeros([1, 2, 3]), name="total"), tf.Variable(0.0, name="last")
        module.calls = tf.Variable(0, name="calls")

        @tf.function(input_signature=[tf.TensorSpec([1, 2, 3], name="x")], autograph=False)
        def model(x):
            module.calls.assign_add(1)
            module.total.assign_add(x + module.last)
            module.last.assign(tf.reduce_sum(x))
            return module.total * x

        tf.saved_model.save(module, str(path), signatures=model)
    else:
        keras = _keras(kind)
        given = keras.Input(batch_shape=(1, 2, 3), name="x")
        model = keras.Model(given, keras.layers.Dense(2)(keras.layers.LSTM(4, stateful=True)(given)))
        model.save(str(path))
    return x, [np.asarray(model(x)) for _ in range(3)]


def stateful_checkpoint(folder):
    with tf.Graph().as_default(), v1.Session() as session:
        x, memory = v1.placeholder(tf.float32, [1, 3], "x"), v1.Variable(tf.zeros([1, 3]), name="memory")
        total = tf.add(x, memory, "total")
        with tf.control_dependencies([v1.assign(memory, total)]):
            tf.identity(total, "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "model"))


def graphs_with_open_sizes(folder):
    with tf.Graph().as_default() as graph:
        tf.abs(tf.signal.rfft(v1.placeholder(tf.float32, [1, None], "x")), "y")
    _write(graph, folder / "spectrum.pb")
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, None, None, 3], "x")
        tf.identity(tf.nn.dilation2d(x, _random(2, 2, 3), [1] * 4, "SAME", "NHWC", [1] * 4), "y")
    _write(graph, folder / "nothing_left.pb")
