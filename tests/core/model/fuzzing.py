"""Feeds the viewer's core damaged ONNX files. It runs in a worker of its own, whose memory it caps."""

import contextlib
import random

import onnx
from google.protobuf.message import DecodeError

from studio.core.data import class_names_of
from studio.core.jobs import StudioError
from studio.core.layout.collapsing import lay_out
from studio.core.model import StoredTensor, all_graphs, all_nodes, copy_model, open_model, save_model
from studio.core.model.analysis.describe import describe
from studio.core.model.analysis.validate import analyze
from studio.core.model.io.protos import messages_in
from studio.core.model.io.tensors import all_tensors
from studio.core.model.origins import origin_of
from studio.core.model.search import SearchIndex
from tests.fuzzing import damaged_bytes, tally

NOT_UTF8 = "~~~"  # stands for such bytes until the model is serialized
NUMBERS = (0, 1, 2, 7, 8, 14, 16, 22, 27, -1, 1 << 20, (1 << 31) - 1, 1 << 40, -(1 << 62))
WORDS = ("", "x", "y", "w", "Constant", "If", "value", "location", "offset", "-1", "a\0b", "模型", NOT_UTF8)


def values_for(field):
    return {field.TYPE_STRING: WORDS, field.TYPE_BYTES: (b"", b"\xff" * 5)}.get(field.type, NUMBERS)


def serialized(model):
    return model.SerializeToString().replace(NOT_UTF8.encode(), b"\xff" * len(NOT_UTF8))


def change(message, field, value):
    """None clears the field. For one that holds messages, 0 adds an empty one and 1 repeats the last."""
    present = getattr(message, field.name)
    with contextlib.suppress(ValueError, TypeError):  # the field cannot hold it
        if value is None:
            message.ClearField(field.name)
        elif field.message_type and field.is_repeated:
            present.append(present[-1]) if present and value else present.add()
        elif field.message_type:
            present.SetInParent()
        else:
            present.append(value) if field.is_repeated else setattr(message, field.name, value)


def changes_of(field):
    return (None, 0, 1) if field.message_type else (None, *values_for(field))


def damaged_fields(whole, rng):
    """Still a well-formed message, so that the damage gets past the parser."""
    model = onnx.ModelProto.FromString(whole)
    for _ in range(rng.randint(1, 4)):
        message = rng.choice(list(messages_in(model)))
        field = rng.choice([*message.DESCRIPTOR.fields, *[field for field, _ in message.ListFields()] * 3])
        change(message, field, rng.choice(changes_of(field)))
    return serialized(model)


def single_changes(whole):
    """Every odd value in every field of the schema, for each message of the model: no rare case is left to luck."""
    messages = messages_in(onnx.ModelProto.FromString(whole))
    fields = [(at, field) for at, message in enumerate(messages) for field in message.DESCRIPTOR.fields]
    return [(at, field, value) for at, field in fields for value in changes_of(field)]


def view(path):
    path.with_name("beside.data").write_bytes(bytes(16))
    model = open_model(path)
    for graph in all_graphs(model):
        lay_out(model, graph)
    SearchIndex(model)
    analysis = analyze(model)
    describe(model, analysis).facts()
    shown = [*class_names_of(model), *map(str, analysis.problems)]
    for value in (value for node in all_nodes(model) for value in node.outputs):
        origin_of(value)
        shown += [
            value.name or "",
            value.doc_string or "",
            *value.metadata_props.values(),
            str(analysis.type_of(value)),
        ]
    assert all(isinstance(text, str) for text in shown)
    for tensor in all_tensors(copy_model(model)):
        with contextlib.suppress(StudioError):
            assert tensor.numpy().shape == tensor.shape.numpy()
    with contextlib.suppress(DecodeError):
        truth = {tensor.name: tensor.raw_data for tensor in onnx.load_from_string(path.read_bytes()).graph.initializer}
        for name, value in model.graph.initializers.items():
            if isinstance(value.const_value, StoredTensor) and truth.get(name):
                assert value.const_value.tobytes() == truth[name], "other weights than ONNX reads"
    save_model(model, path.with_name("saved.onnx"))


def fuzz(models, folder, rounds, seed=0):
    rng, path = random.Random(seed), folder / "damaged.onnx"

    def attempt():
        path.write_bytes(rng.choice((damaged_bytes, damaged_fields, damaged_fields))(rng.choice(models), rng))
        view(path)

    return tally(attempt, rounds)


def sweep(whole, folder, stride=1):
    changes, path = single_changes(whole)[::stride], folder / "damaged.onnx"

    def attempt():
        (at, field, value), model = changes.pop(), onnx.ModelProto.FromString(whole)
        change(list(messages_in(model))[at], field, value)
        path.write_bytes(serialized(model))
        view(path)

    return tally(attempt, len(changes))
