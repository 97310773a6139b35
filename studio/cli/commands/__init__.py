"""The commands. Each is a module with an options class named `Arguments` and `run(arguments) -> exit status`."""

COMMANDS = {
    "info": "Describe a model: inputs, outputs, weights, multiply-adds, operators and problems.",
    "render": "Draw a model's graph as PNG, SVG or PDF.",
    "convert": "Convert a model, and check the result against its source.",
    "apply": "Apply steps or a recipe to a model, or to a folder of models.",
    "optimize": "List the rewrites that apply to a model, or apply some and check them.",
    "quantize": "Quantize a model to 8 or 16 bits, and show what that costs and gains.",
    "export-fixed": "Export a model in fixed point, for secure inference with Athos (EzPC).",
    "run": "Run a model or a built library on pictures or arrays, and show or save its outputs.",
    "evaluate": "Score a model or a built library on labelled data: top-1, mAP, mean IoU, PSNR or word error rate.",
    "compare": "Compare two models layer by layer, and name the first layer that differs.",
    "profile": "Time each node of a model in ONNX Runtime, or each kernel on a device.",
    "build": "Compile models into libraries for a device, and check them.",
    "tune": "Find the fastest version of a model for a device that keeps its accuracy.",
    "project": "List a project's variants, add to them, redo them from a new checkpoint, or write a report.",
    "bench": "Time a model, or a built library kernel by kernel.",
    "serve": "Open the page of a library that was built for the browser.",
    "devices": "Add, list or remove the boards and phones that libraries are checked and timed on.",
    "doctor": "Check this installation, and print a report to paste into a bug report.",
    "install": "Install an optional part: tensorflow or transformers.",
}
