"""Measuring a drafter's config with PyTorch. This runs in vLLM's environment, so it imports nothing else of ours."""
