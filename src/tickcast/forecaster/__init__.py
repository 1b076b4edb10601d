"""The fitted model: predict, stream, explain, and its file."""
