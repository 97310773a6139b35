"""The whole `convert` command, check included, against the bare export script that it replaces.

python tests/benchmarks/bench_pytorch_conversion.py [ROUNDS]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAVE = """
import timm, torch
net = timm.create_model("legacy_seresnext50_32x4d").train()
for layer in net.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.weight.data.uniform_(0.3, 0.6)
        layer.bias.data.uniform_(0.3, 0.9)
        layer.momentum = 1.0
with torch.no_grad():
    net(torch.randn(4, 3, 224, 224) + torch.randn(4, 3, 1, 1))
torch.save({"epoch": 90, "state_dict": {f"module.{k}": v for k, v in net.state_dict().items()}}, "model_best.pth.tar")
"""
BARE = """
import timm, torch
saved = torch.load("model_best.pth.tar", map_location="cpu")["state_dict"]
net = timm.create_model("legacy_seresnext50_32x4d")
net.load_state_dict({key.removeprefix("module."): value for key, value in saved.items()})
torch.onnx.export(net.eval(), (torch.randn(16, 3, 224, 224),), "bare.onnx", opset_version=11, dynamo=False,
                  input_names=["actual_input_1"], output_names=["output1"])
"""
OURS = "convert model_best.pth.tar -o ours.onnx --opset 11 --input actual_input_1=16x3x224x224 --output output1"


def seconds(folder, *words):
    start = time.perf_counter()
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main(rounds=3):
    command = Path(sys.executable).with_name("model-studio")
    with tempfile.TemporaryDirectory() as folder:
        seconds(folder, sys.executable, "-c", SAVE)
        pairs = [
            (seconds(folder, sys.executable, "-c", BARE), seconds(folder, command, *OURS.split()))
            for _ in range(int(rounds))
        ]
    for bare, ours in pairs:
        print(f"bare script {bare:.1f} s, convert {ours:.1f} s")
    print(f"median ratio {statistics.median(ours / bare for bare, ours in pairs):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
