"""Feeds the viewer's core damaged ONNX files. It runs in a worker of its own, whose memory it caps."""

import contextlib
import random

import onnx
from google.protobuf.message import DecodeError, Message

from studio.core.layout.folding import lay_out
from studio.core.model import StoredTensor, all_graphs, open_model, save_model
from studio.core.model.describe import describe
from studio.core.model.search import SearchIndex
from studio.core.model.validate import analyze
from tests.fuzzing import damaged_bytes, tally

NUMBERS = (0, 1, 2, 7, 8, 16, -1, 1 << 20, (1 << 31) - 1, 1 << 40, -(1 << 62))
WORDS = ("", "x", "y", "w", "Constant", "If", "value", "location", "offset", "-1", "a\0b", "模型")


def messages_in(message):
    yield message
    for field, content in message.ListFields():
        for inner in () if field.message_type is None else [content] if isinstance(content, Message) else content:
            yield from messages_in(inner)


def damaged_fields(whole, rng):
    """Still a well-formed message, so that the damage gets past the parser."""
    model = onnx.ModelProto.FromString(whole)
    for _ in range(rng.randint(1, 4)):
        message = rng.choice(list(messages_in(model)))
        field = rng.choice([*message.DESCRIPTOR.fields, *[field for field, _ in message.ListFields()] * 3])
        present = getattr(message, field.name)
        value = rng.choice({field.TYPE_STRING: WORDS, field.TYPE_BYTES: (b"", b"\xff" * 5)}.get(field.type, NUMBERS))
        with contextlib.suppress(ValueError, TypeError):  # the field cannot hold it
            if rng.random() < 0.2:
                message.ClearField(field.name)
            elif field.message_type and field.is_repeated:
                present.append(rng.choice(present)) if present and rng.random() < 0.7 else present.add()
            elif field.message_type:
                present.SetInParent()
            else:
                present.append(value) if field.is_repeated else setattr(message, field.name, value)
    return model.SerializeToString()


def view(path):
    model = open_model(path)
    for graph in all_graphs(model):
        lay_out(model, graph)
    SearchIndex(model)
    findings = analyze(model)
    describe(model, findings).facts()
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
