"""The CPU compiler: an ONNX model of fixed shapes in; object code, weights and a C driver out.

`result`, `memory` and `driver` import no engine. The rest imports TVM and runs in a worker; start at `entry`.
"""
