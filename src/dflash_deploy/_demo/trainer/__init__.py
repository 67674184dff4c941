"""Trains the demo's drafter. It runs in vLLM's environment, so it imports nothing else of ours."""
