"""The FP32 Temporal Fusion Transformer and its loss, in PyTorch."""
