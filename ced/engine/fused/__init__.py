"""The engine for a CPU: a step is one int8 graph in ONNX Runtime. Only building the graphs needs PyTorch."""
