"""Makes the network of a YOLO checkpoint, with the outputs that its authors' export has."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from studio.core.formats.pytorch.checkpoint import open_checkpoint
from studio.core.formats.pytorch.worker import yolov5
from studio.core.formats.pytorch.worker.saved_modules import NotRestorable, restore
from studio.core.formats.pytorch.worker_messages import NetworkSpec
from studio.core.formats.pytorch.yolo import SavedYolo, children_of, find_yolo
from studio.core.formats.pytorch.yolo_layers import Family, is_torch_layer
from studio.core.jobs.errors import first_line


class Yolo(torch.nn.Module):
    """A list of layers, each of which names in `f` the earlier ones that it reads."""

    def __init__(self, layers: Any, saved: SavedYolo) -> None:
        super().__init__()
        self.model, self._saved = layers, saved

    def forward(self, images: Any) -> dict[str, Any]:
        results: list[Any] = []
        for layer in self.model:
            earlier = results or [images]
            try:
                results.append(layer(earlier[layer.f] if isinstance(layer.f, int) else [earlier[n] for n in layer.f]))
            except AttributeError as error:
                raise self._saved.refusal(f"has a layer that was changed: {first_line(error)}") from error
        outputs = results[-1] if isinstance(results[-1], tuple) else results[-1:]
        return {f"output{index}": output for index, output in enumerate(outputs)}

    @contextlib.contextmanager
    def using_every_weight(self) -> Iterator[None]:
        """Raise if the run in this block leaves weights unread, as those of a fork that changed a layer would be."""
        unread = {module: path for path, module in self.named_modules() if list(module.parameters(recurse=False))}

        def mark(module: Any, _: Any) -> None:
            unread.pop(module, None)

        with contextlib.ExitStack() as hooks:
            for module in unread:
                hooks.enter_context(module.register_forward_pre_hook(mark))
            yield
        if unread:
            raise self._saved.refusal(f"has a layer that was changed: nothing here uses {next(iter(unread.values()))}")


def load_yolo(net_spec: NetworkSpec) -> Yolo:
    saved = find_yolo(open_checkpoint(net_spec.path), net_spec.weights_key)
    assert saved, "the plan found it"
    saved.check_layers()
    try:
        layers = restore(children_of(saved.network)["model"], partial(_class_of, saved.family))
    except NotRestorable as reason:
        raise saved.refusal(str(reason)) from reason
    is_dynamic = len(net_spec.size) != 2
    if saved.family == "ultralytics":
        from studio.core.formats.pytorch.worker.ultralytics import prepare_for_export

        prepare_for_export(layers, net_spec.nms_free, is_dynamic)
    elif saved.anchors:
        layers[-1].prepare(saved.strides, saved.anchors, is_dynamic)
    network = Yolo(layers, saved)
    network.eval()
    return network


def _class_of(family: Family, saved_as: str) -> Any:
    name = saved_as.rpartition(".")[2]
    if is_torch_layer(saved_as):
        return getattr(torch.nn, name)
    if family == "yolov5":
        return getattr(yolov5, name)
    from studio.core.formats.pytorch.worker.ultralytics import layer_class

    return layer_class(name)
