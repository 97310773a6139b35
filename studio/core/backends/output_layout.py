"""sdnn_build's `output_layout`: transposes the outputs that are maps."""

import onnx_ir as ir

from studio.core.data.images import image_input_of
from studio.core.data.preprocessing import Layout
from studio.core.data.task_spec import set_task, stored_task
from studio.core.jobs import StudioError
from studio.core.passes.matching import rank_of
from studio.core.passes.rewriter import Rewriter

_ORDERS = {"NHWC": (0, 2, 3, 1), "NCHW": (0, 3, 1, 2)}


def set_output_layout(model: ir.Model, layout: Layout) -> list[str]:
    """The outputs are taken to have the layout of the picture, or NCHW. Returns notes, if it changed the model."""
    maps = [index for index, value in enumerate(model.graph.outputs) if rank_of(value) == 4]
    image, task = image_input_of(model), stored_task(model)
    is_last = task.channels_last if task and task.channels_last is not None else image and image.layout == "NHWC"
    if not maps or bool(is_last) == (layout == "NHWC"):
        return []
    graph, rewriter = model.graph, Rewriter(model, trust_shapes=True)
    graph.append(end := ir.Node("", "Identity", [graph.outputs[0]]))  # new nodes go in front of it
    rewriter.insert_at(end)
    for index in maps:
        output, name = graph.outputs[index], graph.outputs[index].name
        if output.is_graph_input():
            raise StudioError(f"The output {name} is also an input, and cannot get a layout.", "Leave the layout out.")
        output.name = rewriter.new_name(f"{name}_untransposed")
        graph.outputs[index] = rewriter.op("Transpose", output, perm=_ORDERS[layout])
        graph.outputs[index].name = name
    graph.remove(end, safe=True)
    if task and task.channels_last is not None:
        set_task(model, task.replace(channels_last=layout == "NHWC"))
    return [f"A transpose gives {', '.join(str(graph.outputs[index].name) for index in maps)} the layout {layout}."]
