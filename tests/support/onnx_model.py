"""A model with a detector's input, whose output is the mean of each channel."""

from onnx.parser import parse_model

CHANNEL_MEANS = parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    means (float[1, 3, 640, 640] images) => (float[1, 3, 1, 1] output) {
        output = GlobalAveragePool(images)
    }
""").SerializeToString()
