"""The commands. Each is a module with an options class named `Arguments` and `run(arguments) -> exit status`."""

COMMANDS = {
    "info": "Describe a model: inputs, outputs, weights, multiply-adds, operators and problems.",
    "render": "Draw a model's graph as PNG, SVG or PDF.",
    "convert": "Convert a model, and check the result against its source.",
    "apply": "Apply steps or a recipe to a model, or to a folder of models.",
    "build": "Compile models into libraries for a device, and check them.",
    "bench": "Time a model, or a built library kernel by kernel.",
}
