"""Any sequence of edits, undone, saves the original; its recipe and its recovery folder give the edited model."""

import gc

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core.jobs import StudioError, scratch_folder
from studio.core.jobs.folders import store_folder
from studio.core.model import all_graphs, all_nodes, constant_of, open_model, save_model
from studio.core.model.analysis.validate import find_problems
from studio.core.model.formatting import constant_tensor
from studio.core.model.subgraphs import all_scopes
from studio.core.project import document as document_module
from studio.core.project.document import Document
from studio.core.project.recipe import Recipe
from studio.core.project.recovery import Journal, RecoveryState, UnsavedWork
from studio.core.steps import edit as e
from studio.core.steps.edit.addresses import values_of
from studio.core.steps.edit.fragments import copy_nodes
from tests.core.steps.edit.models import X, blocks, branching, chain, fork, looping, saved_bytes
from tests.support import infer_shapes, random_array, run_onnx, small_cnn


def any_edit(draw, model):
    def one(items):
        return items[draw(st.integers(0, len(items) - 1))]

    def node():
        return e.node_address(model, one(list(all_nodes(model))))

    def value(wanted=lambda value: True):
        values = [value for graph in all_graphs(model) for value in values_of(graph) if value.name]
        return e.value_address(model, one([value for value in values if wanted(value)] or values))

    def weight():
        return value(lambda value: constant_tensor(value) is not None)

    def output():
        return value(lambda value: value.is_graph_output())

    def pasted():
        part = copy_nodes(model, [one(list(all_nodes(model)))])
        return e.Paste(file=part, links={v.name: value() for v in part.graph.inputs}, graph=one(all_scopes(model)).key)

    name = one(["a", "t", "new", "模型 <b>", "x_1"])
    simple = [
        lambda: e.InsertNode(value=value(), operator=one(["Relu", "Neg", "Transpose"])),
        lambda: e.InsertNode(before=node(), operator="Mul", inputs=[one([{"values": 0.5}, value()])]),
        lambda: e.RemoveNode(node=node()),
        lambda: e.ReplaceOperator(node=node(), operator=one(["Sum", "Abs", "Softmax"])),
        lambda: e.RenameValue(value=value(), to=name),
        lambda: e.RenameNode(node=node(), to=one([name, ""])),
        lambda: e.ScaleInitializer(value=weight(), factor=2, only_for=one([None, node()])),
    ]
    others = [
        lambda: e.AddNode(operator="Add", inputs=[value(), value()], graph=one(all_scopes(model)).key),
        lambda: e.SetAttribute(node=node(), name=one(["alpha", "axis", "strides"]), value=one([1, None, [2, 2]])),
        lambda: e.Connect(node=node(), input=one([0, 1]), value=one([value(), value(), None])),
        lambda: e.ConnectOutput(output=output(), value=value()),
        lambda: e.RemoveBranch(nodes=[node()]),
        lambda: e.Duplicate(nodes=[node(), node()]),
        pasted,
        lambda: e.AddInput(input=f"{name}=2x4", graph=one(all_scopes(model)).key, start=value()),
        lambda: e.RemoveInput(value=value(lambda value: value.is_graph_input()), constant=one([None, 1])),
        lambda: e.AddOutput(value=value(), otherwise=value()),
        lambda: e.RemoveOutput(value=output()),
        lambda: e.SetType(value=one([output(), "x"]), dtype="float16"),
        lambda: e.SetBatch(size=one([4, "n"])),
        lambda: e.Extract(inputs=one([[], [value()]]), outputs=[value()]),
        lambda: e.Join(file=fork(), position=one(["after", "before"])),
        lambda: e.TransposeInitializer(value=weight()),
        lambda: e.FillInitializer(value=weight(), to=float("inf")),
        lambda: e.AddInitializer(name=name, file=random_array(40, 40)),
        lambda: e.SetMetadata(entries={name: "text"}),
        lambda: e.Several(steps=[one(simple)(), one(simple)()]),
        lambda: e.Everywhere(steps=[one(simple)()], reach=one([0, 1])),
    ]
    return one(simple + others)()


@settings(max_examples=80)
@given(st.sampled_from([chain, fork, branching, looping, blocks, small_cnn]), st.data())
def test_any_edits_can_be_undone_replayed_and_recovered(build, data):
    with scratch_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(document_module, "NEARBY_NODES", 1)
        model = build()
        infer_shapes(model)
        save_model(model, folder / "model.onnx")
        document = Document.open(folder / "model.onnx")
        states = [saved_bytes(document.model)]
        for _ in range(data.draw(st.integers(1, 12))):
            if not len(document.model.graph):
                break
            try:
                document.apply(any_edit(data.draw, document.model))
            except StudioError:
                continue
            states.append(saved_bytes(document.model))
            problems = find_problems(document.model)
            assert not [p for p in problems if any(w in p.message for w in ("nothing produces", "before a node"))]
            if not any(problem.severity == "error" for problem in problems):
                onnx.checker.check_model(states[-1], full_check=True)

        document.recipe().save(folder / "recipe.json")
        replayed = Document.open(folder / "model.onnx")
        for step in Recipe.read(folder / "recipe.json").steps:
            replayed.apply(step)
        assert saved_bytes(replayed.model) == states[-1]

        document.save()
        journal = Journal()
        journal.write(RecoveryState.of(document))
        restored = UnsavedWork.at(journal.folder).restore()
        journal.discard()
        for each in (document, restored):
            for state in reversed(states):
                assert saved_bytes(each.model) == state
                each.preload_neighbours()
                each.undo()
            each.go_to(len(states) - 1)
            assert saved_bytes(each.model) == states[-1]


@pytest.fixture
def document(tmp_path):
    save_model(small_cnn(), tmp_path / "cnn.onnx")
    return Document.open(tmp_path / "cnn.onnx")


def test_saving_over_the_source_and_undoing_gives_back_the_weights(document):
    document.save()  # which records its task
    original = document.path.read_bytes()
    document.apply(e.ScaleInitializer(value="w2", factor=3))
    document.apply(e.RenameValue(value="w2", to="renamed"))
    document.save()
    assert not document.modified and document.path.read_bytes() != original
    document.go_to(0)
    document.save()
    assert document.path.read_bytes() == original


def test_no_edit_copies_the_weights(document):
    gc.collect()
    before = set(store_folder().iterdir())
    for step in (e.RenameValue(value="w2", to="w"), e.Duplicate(nodes=["conv2"]), e.Extract(outputs=["r2"])):
        document.apply(step)
    assert document.model.graph.initializers["w"].const_value.file.path == document.path
    assert set(store_folder().iterdir()) <= before


def test_a_long_history_keeps_few_models_and_reaches_them_all(document):
    for number in range(1, 301):
        document.apply(e.SetCell(value="b3", at=[0], to=number))
    assert sum(version.is_in_memory for version in document.versions) < 30
    for position in (255, 7, 300, 128, 127):
        document.go_to(position)
        assert constant_of(document.model.graph.initializers["b3"])[0] == position


def test_an_edit_after_undo_drops_the_redo(document):
    document.apply(e.RemoveNode(node="relu1"))
    late = document.prepare(e.RemoveNode(node="relu2"))
    document.undo()
    with pytest.raises(StudioError, match="was changed"):
        document.commit(late)
    document.apply(e.RenameNode(node="pool", to="mean"))
    assert not document.can_redo and [step.id for step in document.steps] == ["rename-node"]


def test_weights_in_a_side_file_go_through_edits(tmp_path):
    (tmp_path / "sub").mkdir()
    onnx.save(
        onnx.load_from_string(saved_bytes(chain())),
        tmp_path / "sub/m.onnx",
        save_as_external_data=True,
        size_threshold=0,
    )
    document = Document.open(tmp_path / "sub/m.onnx")
    document.apply(e.Join(file=tmp_path / "sub/m.onnx"))
    document.save(tmp_path / "twice.onnx")
    once = run_onnx(chain(), {"x": X})["y"]
    np.testing.assert_allclose(
        run_onnx(open_model(tmp_path / "twice.onnx"), {"x": X})["y"], run_onnx(chain(), {"x": once})["y"], rtol=1e-5
    )
