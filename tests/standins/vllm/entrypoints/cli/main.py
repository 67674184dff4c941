"""A deploy tells vLLM's own script from a wrapper by its import of this."""

from standin.vllm import main

__all__ = ["main"]
