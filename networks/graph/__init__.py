"""The general form of a network: plain operators with their weights, read from an ONNX graph."""
