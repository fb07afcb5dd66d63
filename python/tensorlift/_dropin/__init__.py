"""The calls of safetensors, and the patch that puts them in its place."""
