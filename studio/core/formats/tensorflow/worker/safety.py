"""Which operators may run, and which can be converted."""

import functools
from collections import Counter
from collections.abc import Iterable

from tensorflow.python.framework import op_def_registry

from studio.core.formats.tensorflow.worker.graphs import VARIABLES, NodeDef

# An operator with state can reach outside the graph, unless it is one of these.
_SAFE_STATEFUL = (
    *("If", "While", "Case", "StatefulPartitionedCall", "Assert", "CheckNumerics", "ReadVariableOp"),
    *("ResourceGather", "TensorArray", "Random", "TruncatedNormal", "Multinomial", "CudnnRNN"),
)
# These reach outside although they have no state, or had none in some version of TensorFlow.
_UNSAFE_STATELESS = ("PyFunc", "EagerPyFunc", "ReadFile", "MatchingFiles", "ImmutableConst", "Debug", "XlaCallModule")
# Taken up by freezing or by one of tf2onnx's patterns, and so absent from its table.
_ABSORBED = {
    *VARIABLES,
    *("Enter", "Exit", "Merge", "Switch", "RefSwitch", "LoopCond", "NextIteration", "NoOp", "Assert"),
    *("TensorArrayV3", "TensorArrayReadV3", "TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArrayGatherV3"),
    *("TensorArraySizeV3", "ReadVariableOp", "ResourceGather", "ResourceGatherNd", "PlaceholderWithDefault"),
    *("PartitionedCall", "StatefulPartitionedCall", "BatchNormWithGlobalNormalization", "Print", "TensorArrayConcatV3"),
}
_NEWEST_OPSET = 18


@functools.cache
def convertible_operators() -> frozenset[str]:
    from tf2onnx.handler import tf_op

    import studio.core.formats.tensorflow.worker.handlers  # noqa: F401

    known = {op for op in tf_op.create_mapping(_NEWEST_OPSET, None) if op_def_registry.get(op) and may_run(op)}
    return frozenset(known | _ABSORBED)


def may_run(op: str) -> bool:
    definition = op_def_registry.get(op)
    if definition is None or op.startswith(_UNSAFE_STATELESS):
        return False
    return not definition.is_stateful or (op.startswith(_SAFE_STATEFUL) and "Dataset" not in op)


def is_unsupported(node: NodeDef) -> bool:
    return node.op not in convertible_operators()


def obstacles(nodes: Iterable[NodeDef]) -> list[str]:
    """Return sentences that name the operators which stop the conversion."""
    groups: dict[str, Counter[str]] = {}
    for node in filter(is_unsupported, nodes):
        if op_def_registry.get(node.op) is None:
            heading = "Custom operators, which TensorFlow itself does not have"
        elif may_run(node.op):
            heading = "Operators that cannot be converted"
        else:
            heading = "Operators that run code, use files or keep state, and are never run"
        groups.setdefault(heading, Counter())[node.op] += 1
    return [
        f"{heading}: {', '.join(op + f' ({count} times)' * (count > 1) for op, count in counts.items())}."
        for heading, counts in groups.items()
    ]
