"""Trains the demo's drafter. It runs in vLLM's environment, and takes from the collection only the forward pass."""
