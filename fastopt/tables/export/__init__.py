"""A model as an ONNX file, from the table's columns to its predictions."""

from fastopt.support.extras import needs_extra

with needs_extra("onnx", "exports"):
    import onnx  # noqa: F401
