"""A stand-in for SGLang, found through PYTHONPATH."""
