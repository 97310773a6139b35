"""Plans a conversion from the file and the options, without torch."""

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from studio.core.data import Preprocessing
from studio.core.data.task_spec import TaskSpec
from studio.core.formats.pytorch import hub, yolo
from studio.core.formats.pytorch.architecture_index import match_shapes
from studio.core.formats.pytorch.checkpoint import Checkpoint, WeightSet, open_checkpoint
from studio.core.formats.pytorch.containers import export_dtype
from studio.core.formats.pytorch.hints import Hints, class_names, hints_of, read_json
from studio.core.formats.pytorch.options import PyTorchOptions, argument_texts
from studio.core.formats.pytorch.scripts import list_factories, split_script
from studio.core.formats.pytorch.select_architecture import choose_architecture, choose_weights, recognise_architecture
from studio.core.formats.pytorch.torchvision_detectors import ZERO_EPSILON, detector_task
from studio.core.formats.pytorch.worker_messages import NetworkSpec
from studio.core.jobs import StudioError
from studio.core.jobs.extras import TRANSFORMERS, ULTRALYTICS
from studio.core.model import InputShape, TensorSpec

INPUT_NAME = "input"


@dataclass(frozen=True)
class Assumption:
    """An architecture that a checkpoint's weights are loaded into."""

    name: str  # as --arch takes it
    is_named: bool  # by the user or by the checkpoint; otherwise it was only recognised
    usual_size: tuple[int, ...] = ()  # of its pictures; empty if unknown, or if the network resizes them itself
    stated_size: tuple[int, ...] = ()  # by the checkpoint


@dataclass(frozen=True)
class Plan:
    net_spec: NetworkSpec
    title: str  # "model.pth as timm:resnet18"
    default_inputs: list[TensorSpec]  # empty where nothing says what the network takes
    preprocessing: Preprocessing | None = None
    class_names: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    inferred: dict[str, Any] = field(default_factory=dict)  # options whose values were inferred
    task: TaskSpec | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    stride: int = 1  # the input's height and width must be multiples of it
    sure_from: int | None = None  # the axis from which the outputs' sizes follow the input's alone, stride by stride
    assumption: Assumption | None = None

    def inputs(self, given: list[InputShape]) -> list[TensorSpec]:
        """Return the inputs that the user named, in order, with missing shapes and dtypes filled in."""
        default = self.default_inputs
        if self.net_spec.kind == "transformers" and given:
            by_name = {spec.name: spec for spec in default}
            default = [by_name.get(one.name, spec) for one, spec in itertools.zip_longest(given, default) if one]
        elif self.net_spec.kind == "torch.export":
            given = [*given, *(InputShape(spec.name) for spec in default[len(given) :])]
        inputs = [_with_defaults(one, spec) for one, spec in itertools.zip_longest(given, default) if one] or default
        if not inputs or any(spec.shape is None for spec in inputs):
            raise StudioError(
                f"Nothing in {self.net_spec.path.name} says what shape its input has.",
                f"Give each input's name and shape, as in --input {INPUT_NAME}=1x3x224x224.",
            )
        self._check_stride(inputs[0])
        if detector_task(self.net_spec.name) and (inputs[0].shape or ())[:1] != (1,):
            raise StudioError(
                "This detector lists the objects of one picture, so its batch must be 1.",
                f"Give 1 as the first size, as in --input {inputs[0].name}=1x3x480x640.",
            )
        return inputs

    def _check_stride(self, image: TensorSpec) -> None:
        shape = image.shape or ()
        sides = [max(round(n / self.stride), 1) * self.stride if isinstance(n, int) else n for n in shape[2:]]
        if sides != list(shape[2:]):
            raise StudioError(
                f"The network takes pictures whose height and width are multiples of {self.stride}.",
                f"The nearest is --input {image.name}={'x'.join(map(str, (*shape[:2], *sides)))}.",
            )

    def net_spec_for(self, inputs: list[TensorSpec]) -> NetworkSpec:
        if self.net_spec.kind == "transformers":
            # A name that the model does not know stands for the default input at that position.
            pairs = itertools.zip_longest(inputs, self.default_inputs)
            return replace(self.net_spec, keywords=tuple(f"{a.name}|{(b or a).name}" for a, b in pairs if a))
        size = (inputs[0].shape or ())[2:]
        return replace(self.net_spec, size=tuple(n for n in size if isinstance(n, int)))


def _with_defaults(given: InputShape, default: TensorSpec | None) -> TensorSpec:
    shape = given.shape if given.shape is not None or default is None else default.shape
    return TensorSpec(given.name, shape, given.dtype or (default.dtype if default else "float32"))


def read_hints(path: Path, checkpoint: Checkpoint) -> Hints:
    return hints_of(checkpoint, read_json(path.with_name(hub.CONFIG)) if hub.is_hub_file(path) else {})


def make_plan(path: Path, options: PyTorchOptions) -> Plan:
    if path.is_dir():
        if not options.arch:
            return _folder_plan(path)
        path, *shards = hub.weight_files(path)
        if shards:
            raise StudioError(
                f"The weights in {path.parent.name} are split over several files, which only transformers joins.",
                "Leave the architecture empty.",
            )
    checkpoint = open_checkpoint(path)
    if checkpoint.kind != "checkpoint" and not options.arch:
        inputs = _exported_inputs(checkpoint.graph) if checkpoint.graph else []
        return Plan(NetworkSpec(checkpoint.kind, path), path.name, inputs)
    if not options.arch and (saved := yolo.find_yolo(checkpoint, options.weights_key)):
        return _yolo_plan(path, saved, options.nms_free)
    weights, hints = choose_weights(checkpoint, options.weights_key), read_hints(path, checkpoint)
    if script := split_script(options.arch or ""):
        plan = _script_plan(path, *script, weights, hints, options)
    else:
        plan = _library_plan(path, weights, hints, options)
    return replace(plan, class_names=hints.class_names, notes=[*plan.notes, *_weight_notes(checkpoint, weights)])


def _yolo_plan(path: Path, saved: yolo.SavedYolo, nms_free: bool) -> Plan:
    saved.check_layers()
    if saved.family == "ultralytics":
        ULTRALYTICS.require()
    if nms_free and "NMS-free" not in saved.heads:
        raise StudioError(f"The {saved.label} in {path.name} has no NMS-free head.", "Convert it without that option.")
    nms_free = nms_free or "NMS" not in saved.heads
    return Plan(
        NetworkSpec(saved.family, path, weights_key=saved.weights.key, nms_free=nms_free),
        f"{path.name}, run as {saved.label}",
        [TensorSpec(yolo.INPUT_NAME, (1, first_channels(saved.weights) or 3, *saved.size))],
        saved.preprocessing,
        saved.class_names,
        _weight_notes(saved.checkpoint, saved.weights),
        task=saved.task_spec,
        metadata=saved.metadata(nms_free),
        stride=max(saved.strides),
        sure_from=0,
    )


def _library_plan(path: Path, weights: WeightSet, hints: Hints, options: PyTorchOptions) -> Plan:
    recognition = recognise_architecture(weights, hints)
    chosen = choose_architecture(path.name, recognition, options.arch, options.arguments())
    counts = chosen.ends.counts(recognition.shapes)
    channels = counts.pop("in_chans", 3)
    if (
        chosen.ends.head
        and not counts
        and any(fit.body == chosen.body for fit in match_shapes(recognition.shapes).fits)
    ):
        counts["num_classes"] = 0
    is_stated = recognition.is_named and recognition.candidates[0].architecture.name.startswith(chosen.name)
    own = chosen.arguments | options.arguments()
    arguments = {name: str(count) for name, count in counts.items()}
    arguments |= ({"in_chans": str(channels)} if channels != 3 else {}) | (hints.arguments if is_stated else {}) | own
    record = chosen.preprocessing.replace(**hints.preprocessing, size=hints.size or chosen.preprocessing.size)
    how = (
        "which the checkpoint names" if recognition.is_named else "recognised from the names and shapes of the weights"
    )
    usual_size = () if detector_task(chosen.name) else chosen.preprocessing.size or ()
    plan = Plan(
        NetworkSpec("library", path, chosen.name, None, arguments, weights.key),
        f"{path.name}, run as {replace(chosen, arguments=own).label}",
        [TensorSpec(INPUT_NAME, (1, channels, *(record.size or ())))],
        _for_channels(record, channels),
        notes=[] if options.arch else [f"The architecture is {chosen.name}, {how}."],
        inferred={"arch": chosen.name, "arch_arguments": argument_texts(own)},
        assumption=Assumption(chosen.name, bool(options.arch) or recognition.is_named, usual_size, hints.size or ()),
    )
    return _as_detector(plan, weights) if detector_task(chosen.name) else plan


def _as_detector(plan: Plan, weights: WeightSet) -> Plan:
    name, arguments, notes = plan.net_spec.name, plan.net_spec.arguments, plan.notes
    is_frozen = not any(key.endswith("num_batches_tracked") for key in weights.tensors)
    if name.partition(".")[0] in ZERO_EPSILON and is_frozen and "bn_eps" not in arguments:
        arguments = arguments | {"bn_eps": "0"}
        notes = [
            *notes,
            "Its batch norms have an epsilon of 0, as after starting from torchvision's COCO weights. If only its "
            "backbone was pretrained, add --arg bn_eps=1e-5.",
        ]
    count = int(arguments["num_classes"]) if arguments.get("num_classes", "").isdecimal() else 0
    task = TaskSpec(kind=detector_task(name), evidence="its architecture", class_count=count or None)
    return replace(plan, net_spec=replace(plan.net_spec, arguments=arguments), notes=notes, task=task, sure_from=1)


def _for_channels(record: Preprocessing, channels: int) -> Preprocessing:
    """Adapt an RGB mean and std to another number of channels, by averaging them."""
    if len(record.mean) in (1, channels):
        return record
    return record.replace(
        **{name: (round(sum(v) / len(v), 4),) for name, v in (("mean", record.mean), ("std", record.std))}
    )


def _script_plan(
    path: Path, script: Path, name: str, weights: WeightSet, hints: Hints, options: PyTorchOptions
) -> Plan:
    factories = [factory.name for factory in list_factories(script)]
    if not name and len(factories) != 1:
        raise StudioError(
            f"{script.name} defines {', '.join(factories) or 'no class or function that makes a network'}.",
            f"Say which makes the network, as in --arch {script.name}:{next(iter(factories), 'NAME')}.",
        )
    name = name or factories[0]
    channels = first_channels(weights)
    stated: dict[str, Any] = hints.preprocessing | ({"size": hints.size} if hints.size else {})
    return Plan(
        NetworkSpec("script", path, name, script, options.arguments(), weights.key),
        f"{path.name}, run as {script.name}:{name}",
        [TensorSpec(INPUT_NAME, (1, channels, *hints.size))] if hints.size and channels else [],
        Preprocessing(**stated) if hints.preprocessing else None,
        inferred={"arch": f"{script}:{name}"},
        assumption=Assumption(f"{script}:{name}", is_named=True),
    )


def first_channels(weights: WeightSet) -> int | None:
    """Return the input channels of the first convolution, if there is one."""
    return next((tensor.shape[1] for tensor in weights.tensors.values() if len(tensor.shape) == 4), None)


def _weight_notes(checkpoint: Checkpoint, weights: WeightSet) -> list[str]:
    notes = []
    if not weights.is_averaged and (averaged := [found.key for found in checkpoint.sets if found.is_averaged]):
        notes.append(f"The checkpoint also holds averaged (EMA) weights; --weights-key {averaged[0]} takes those.")
    if any(tensor.dtype in ("float16", "bfloat16") for tensor in weights.tensors.values()):
        notes.append("The weights were saved in half precision; the converted model computes in float32.")
    return notes


def _folder_plan(folder: Path) -> Plan:
    TRANSFORMERS.require()
    config = read_json(folder / hub.CONFIG)
    try:
        inputs, record = hub.default_inputs(folder), hub.preprocessing(folder)
    except (ArithmeticError, TypeError) as error:
        raise StudioError(
            f"The settings in {folder.name} hold a value of the wrong kind ({error}).", "Download them again."
        ) from error
    name = hub.class_name(folder)
    title = f"{folder.name}, run as {name}" if name else folder.name
    return Plan(NetworkSpec("transformers", folder, name), title, inputs, record, class_names(config.get("id2label")))


def _exported_inputs(program: dict[str, Any]) -> list[TensorSpec]:
    inputs = []
    for entry in program["signature"]["input_specs"]:
        if name := entry.get("user_input", {}).get("arg", {}).get("as_tensor", {}).get("name"):
            layout = program["graph"]["tensor_values"][name]
            # A dynamic size starts at that of the example that the program was exported with.
            shape = tuple(size.get("as_int") or size["as_expr"]["hint"]["as_int"] for size in layout["sizes"])
            inputs.append(TensorSpec(name, shape, export_dtype(layout["dtype"])))
    return inputs


def as_input_shape(spec: TensorSpec) -> InputShape:
    shape = tuple(size or 1 for size in spec.shape or ())
    return InputShape(spec.name, shape, None if spec.dtype == "float32" else spec.dtype)
