"""Everything in the menus and on the toolbar, as one table."""

from dataclasses import dataclass
from typing import Literal

from studio.gui.canvas.view import QUANTIZE_NODES

MENUS = ["File", "Edit", "View", "Model", "Help"]


@dataclass(frozen=True)
class Action:
    id: str
    text: str
    menu: str  # "View", or "View/Theme" for a submenu; "" for none
    handler: str  # "module:function", called with the window; or "canvas.method" of the current canvas
    icon: str = ""
    shortcut: str = ""  # several are separated by spaces
    tip: str = ""
    needs: Literal["nothing", "model", "selection", "undo", "redo"] = "nothing"
    toolbar: bool = False
    starts_group: bool = False  # a separator goes before it
    switch: str = ""  # the setting that its check mark shows


_FILES, _SHELL = "studio.gui.app.files", "studio.gui.app.commands"
_EDIT, _RECIPE = "studio.gui.editing.commands", "studio.gui.editing.recipe_dialogs"
_VARIANTS = "studio.gui.panels.variants"

# fmt: off
ACTIONS = [
    Action("open", "Open…", "File", f"{_FILES}:choose_files", "mdi6.folder-open-outline", "Ctrl+O",
           "Open a model in any format", toolbar=True),
    Action("open-folder", "Open a model folder…", "File", f"{_FILES}:choose_folder", "", "",
           "Open a TensorFlow SavedModel or a Hugging Face folder"),
    Action("open-project", "Open a project…", "File", f"{_VARIANTS}.commands:choose_project", "", "",
           "Open a saved project with its variants"),
    Action("save", "Save", "File", f"{_FILES}:save", "mdi6.content-save-outline", "Ctrl+S",
           "Save the model as ONNX", "model", toolbar=True, starts_group=True),
    Action("save-as", "Save as…", "File", f"{_FILES}:save_as", "", "Ctrl+Shift+S",
           "Save the model under another name", "model"),
    Action("save-project", "Save project…", "File", f"{_VARIANTS}.commands:save_current", "", "",
           "Save the variants and their results in a file that can be moved or put in git", "model"),
    Action("export-picture", "Export a picture of the graph…", "File", f"{_FILES}:export_picture", "mdi6.image-outline",
           "", "Save the graph as PNG, SVG or PDF", "model"),
    Action("save-recipe", "Save as a recipe…", "File", f"{_RECIPE}:save_recipe", "mdi6.script-text-outline", "",
           "Save the history, to repeat it on another model", "model", starts_group=True),
    Action("replay-recipe", "Replay a recipe…", "File", f"{_RECIPE}:replay_recipe", "mdi6.script-text-play-outline", "",
           "Repeat a saved history on a model or a folder of models"),
    Action("close", "Close tab", "File", f"{_FILES}:close_current", "", "Ctrl+W", "Close this model", "model",
           starts_group=True),
    Action("quit", "Quit", "File", f"{_SHELL}:quit_program", "", "Ctrl+Q", "Close Model Studio"),

    Action("undo", "Undo", "Edit", f"{_SHELL}:undo", "mdi6.undo", "Ctrl+Z", "Take back the last change", "undo",
           toolbar=True, starts_group=True),
    Action("redo", "Redo", "Edit", f"{_SHELL}:redo", "mdi6.redo", "Ctrl+Shift+Z Ctrl+Y", "Make that change again",
           "redo", toolbar=True),
    Action("cut", "Cut", "Edit", f"{_EDIT}:cut", "", "Ctrl+X", "Copy the nodes and delete them", "selection",
           starts_group=True),
    Action("copy", "Copy", "Edit", f"{_EDIT}:copy", "", "Ctrl+C", "Copy the nodes with their weights", "selection"),
    Action("paste", "Paste", "Edit", f"{_EDIT}:paste", "", "Ctrl+V", "Add the copied nodes to this graph", "model"),
    Action("duplicate", "Duplicate", "Edit", f"{_EDIT}:duplicate", "", "Ctrl+D", "Add a copy beside them", "selection"),
    Action("delete", "Delete", "Edit", f"{_EDIT}:delete", "mdi6.trash-can-outline", "Del Backspace",
           "Delete the selection and heal the gap", "selection"),
    Action("delete-branch", "Delete with its branch…", "Edit", f"{_EDIT}:delete_branch", "", "Shift+Del",
           "Also delete everything that only the selection feeds or needs", "selection"),
    Action("rename", "Rename", "Edit", f"{_EDIT}:rename", "", "F2", "Rename the node or value", "selection"),
    Action("add-operator", "Add an operator…", "Edit", f"{_EDIT}:add_operator", "mdi6.plus-box-outline", "Ctrl+I",
           "Insert an operator at the selection, or add one unconnected", "model", starts_group=True),
    Action("replace-operator", "Replace the operator…", "Edit", f"{_EDIT}:replace_operator", "", "Ctrl+H",
           "Give the node another operator or other inputs", "selection"),
    Action("add-weight", "Add a weight…", "Edit", f"{_EDIT}:add_weight", "", "", "From numbers or a file", "model"),
    Action("everywhere", "Do this everywhere…", "Edit", f"{_EDIT}:everywhere", "mdi6.repeat", "Ctrl+E",
           "Repeat the latest edits in every block of the same structure", "model"),
    Action("edit-interface", "Inputs and outputs…", "Edit", f"{_EDIT}:edit_interface", "", "",
           "Add, remove, rename, reorder and retype them", "model", starts_group=True),
    Action("set-input-shapes", "Set input shapes…", "Edit", f"{_EDIT}:set_input_shapes", "", "",
           "Fix the sizes of the inputs, or leave some open", "model"),
    Action("set-batch", "Set the batch size…", "Edit", f"{_EDIT}:set_batch", "", "", "Fixed or dynamic", "model"),
    Action("edit-metadata", "Edit the metadata…", "Edit", f"{_EDIT}:edit_metadata", "", "",
           "The model's description, producer and notes", "model"),
    Action("set-task", "Set the task…", "Edit", "studio.gui.editing.task_dialogs:set_task", "", "",
           "Say what the model does, and name its classes", "model"),
    Action("set-preprocessing", "Set the preprocessing…", "Edit", "studio.gui.editing.task_dialogs:set_preprocessing",
           "", "", "Say how a picture becomes the model's input", "model"),
    Action("extract", "Extract a part…", "Edit", f"{_EDIT}:extract", "mdi6.content-cut", "",
           "Make a model of the selection, or of the part between chosen tensors", "model"),
    Action("join", "Join another model…", "Edit", f"{_EDIT}:join", "mdi6.link-variant", "", "Output to input", "model"),
    Action("find", "Find", "Edit", f"{_SHELL}:find", "mdi6.magnify", "Ctrl+F",
           "Search by name, operator, tensor or attribute", "model", starts_group=True),

    Action("show-graph", "Graph", "View", f"{_SHELL}:show_graph", "mdi6.graph-outline", "Ctrl+G",
           "Show the model's graph", "model"),
    Action("show-variants", "Variants", "View", f"{_SHELL}:show_variants", "mdi6.source-branch", "Ctrl+Shift+V",
           "Show every version of the model, with its accuracy, time and size", "model"),
    Action("fit", "Fit the graph", "View", "canvas.fit", "mdi6.fit-to-screen-outline", "Ctrl+0",
           "Show the whole graph", "model"),
    Action("actual-size", "Actual size", "View", "canvas.actual_size", "", "Ctrl+1", "Zoom to 100%", "model"),
    Action("zoom-in", "Zoom in", "View", "canvas.zoom_in", "mdi6.magnify-plus-outline", "Ctrl++ Ctrl+=",
           "Make the graph larger", "model"),
    Action("zoom-out", "Zoom out", "View", "canvas.zoom_out", "mdi6.magnify-minus-outline", "Ctrl+-",
           "Make the graph smaller", "model"),
    Action("expand-all", "Open all groups", "View", "canvas.expand_all", "", "Ctrl+]", "Show every node", "model",
           starts_group=True),
    Action("collapse-all", "Close all groups", "View", "canvas.collapse_all", "", "Ctrl+[",
           "Show each block as one box", "model"),
    Action("quantize-nodes", "Show Quantize and Dequantize nodes", "View", f"{_SHELL}:toggle_quantize_nodes", "", "",
           "Draw them as nodes, not as small marks on edges and weights", switch=QUANTIZE_NODES),
    Action("left-panels", "Left panels", "View", f"{_SHELL}:toggle_left", "", "Ctrl+Shift+L",
           "Show or hide the outline, operators and history", "model", starts_group=True),
    Action("right-panels", "Inspector", "View", f"{_SHELL}:toggle_right", "", "Ctrl+Shift+I",
           "Show or hide the inspector", "model"),
    Action("bottom-panels", "Bottom panels", "View", f"{_SHELL}:toggle_bottom", "", "Ctrl+J",
           "Show or hide the comparison, problems, profile and jobs", "model"),
    Action("theme-system", "Follow the system", "View/Theme", f"{_SHELL}:use_system_theme"),
    Action("theme-light", "Light", "View/Theme", f"{_SHELL}:use_light_theme"),
    Action("theme-dark", "Dark", "View/Theme", f"{_SHELL}:use_dark_theme"),

    Action("tune", "Find the best…", "Model", "studio.gui.wizards.tune:open_dialog", "mdi6.target", "Ctrl+Shift+B",
           "Find the fastest version for a device that keeps the accuracy"),
    Action("new-checkpoint", "Use a new checkpoint…", "Model", f"{_VARIANTS}.dialogs:use_new_checkpoint", "", "",
           "Make every variant again from a newer model", "model"),
    Action("convert", "Convert…", "Model", "studio.gui.wizards.convert:open_wizard", "mdi6.swap-horizontal", "Ctrl+K",
           "Convert a model from another format, and check the result", toolbar=True, starts_group=True),
    Action("optimize", "Optimize…", "Model", "studio.gui.wizards.optimize:open_dialog", "mdi6.auto-fix", "Ctrl+Shift+O",
           "Remove what is not needed, or reshape the model for an accelerator", "model", toolbar=True),
    Action("quantize", "Quantize…", "Model", "studio.gui.wizards.quantize:open_wizard", "mdi6.stairs", "Ctrl+U",
           "Make the model smaller and faster with 8-bit or 16-bit numbers", "model", toolbar=True),
    Action("compare", "Compare…", "Model", "studio.gui.panels.comparison.dialog:open_compare",
           "mdi6.compare-horizontal", "Ctrl+M", "Find the first layer at which two models differ", toolbar=True),
    Action("try-it", "Try it", "Model", "studio.gui.panels.try_it:try_it", "mdi6.play-outline", "Ctrl+T",
           "Run the model on a picture, and see its answer", toolbar=True),
    Action("evaluate", "Evaluate…", "Model", "studio.gui.wizards.evaluate.dialog:open_evaluate", "mdi6.bullseye-arrow",
           "Ctrl+L", "Score the model on labelled data, and see where it goes wrong", toolbar=True),
    Action("build", "Build…", "Model", "studio.gui.wizards.library.dialog:open_build", "mdi6.hammer-wrench", "Ctrl+B",
           "Compile the model into a library for a device", toolbar=True),
    Action("export", "Export…", "Model", "studio.gui.wizards.export:open_dialog", "mdi6.export-variant", "",
           "Write the model for a phone, an Intel PC, a Jetson or an NPU", "model", toolbar=True),
    Action("export-fixed", "Export in fixed point for Athos…", "Model",
           "studio.gui.wizards.fixed_point.wizard:open_wizard", "mdi6.shield-lock-outline", "",
           "Write the files for secure inference with Athos (EzPC)", "model"),
    Action("check", "Check against the original", "Model", f"{_SHELL}:check", "mdi6.check-decagram-outline", "F5",
           "Run the model beside the file that it came from", "model", starts_group=True),
    Action("profile", "Time each node", "Model", "studio.gui.panels.profile:start_profile", "mdi6.timer-outline", "",
           "Measure where the model spends its time", "model"),
    Action("try-file", "Try a file or a build…", "Model", "studio.gui.panels.try_it:try_a_file", "", "",
           "Run a model in its own format, or a built library, on a picture"),
    Action("devices", "Devices…", "Model", "studio.gui.devices.list_dialog:open_devices", "mdi6.developer-board", "",
           "Add your own board or phone, to check and time models on it", starts_group=True),

    Action("manual", "Manual", "Help", "studio.gui.app.manual:open_manual", "mdi6.book-open-outline", "F1",
           "Read the manual"),
    Action("sample", "Open the sample", "Help", f"{_FILES}:open_sample", "", "", "Convert a small trained model"),
    Action("extras", "Install optional parts…", "Help", "studio.gui.wizards.extras:open_extras", "", "",
           "Install TensorFlow or Transformers into your own folder"),
    Action("doctor", "Check this installation…", "Help", "studio.gui.app.doctor:open_doctor", "mdi6.stethoscope", "",
           "Try every engine, and get a report for a bug report"),
    Action("log", "Show the log", "Help", f"{_SHELL}:show_log", "", "", "Open the folder that holds the log"),
    Action("about", "About Model Studio", "Help", f"{_SHELL}:about", starts_group=True),
]
# fmt: on
