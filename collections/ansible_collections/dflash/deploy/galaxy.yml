---
namespace: dflash
name: deploy
version: 0.1.0
readme: README.md
description: Move GPU hosts from SGLang to vLLM with DFlash speculative decoding, and back.
authors:
  - The dflash-deploy maintainers
license:
  - Apache-2.0
tags:
  - infrastructure
  - linux
build_ignore:
  - "*/__pycache__"
