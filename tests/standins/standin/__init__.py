"""Stand-ins for vLLM, SGLang and nvidia-smi: standard library only, Python 3.9 and newer.

tests/engines/test_contract.py holds the engines to the behaviour of the real ones.
"""
