"""What we know of SGLang and vLLM: their options, their HTTP interface and their logs."""
