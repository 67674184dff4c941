---
# Published DFlash checkpoints, and the config fields that their tensors cannot tell.
#
# shapes.sizes    hidden size, MLP width, layers, heads, key heads, head size, width of fc.weight
# shapes.drafted  the rows of its own lm_head, where it has one
# names           what a file, a folder or a target must be called to point here; punctuation and case are ignored
# target.marks    entries of the target's config that tell it from another of the same size
# sha256, size    of the weights file, where known. Only these make an entry certain.
# config          a field that is left out is unknown, and falls to the conventions
# basis, sources  where the fields are quoted in public. No entry has been tried against its weights.

- repo: z-lab/gemma-4-31B-it-DFlash
  names: [gemma-4-31b]
  shapes: {layout: dflash, sizes: [5376, 10752, 5, 64, 8, 128, 32256]}
  target: {repo: google/gemma-4-31B-it, layers: 60, vocabulary: 262144}
  config:
    block_size: 16
    rope_theta: 1000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    sliding_window: 2048
    layer_types:
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - full_attention
    dflash_config:
      mask_token_id: 4
      target_layer_ids: [1, 12, 23, 35, 46, 57]
  basis: the published config
  sources:
    - https://github.com/modularml/mojo/blob/5d09008209efcecb12ae979dc05346d441662189/max/tests/integration/architectures/unified_dflash_gemma4_31b/testdata/zlab_dflash_config.json

- repo: z-lab/gpt-oss-20b-DFlash
  names: [gpt-oss-20b]
  shapes: {layout: dflash, sizes: [2880, 7680, 8, 64, 8, 64, 14400]}
  target: {repo: openai/gpt-oss-20b, layers: 24, vocabulary: 201088}
  config:
    block_size: 8
    rope_theta: 150000
    rms_norm_eps: 1.0e-05
    hidden_act: silu
    max_position_embeddings: 131072
    sliding_window: null
    dflash_config:
      mask_token_id: 200000
      target_layer_ids: [1, 6, 11, 16, 21]
  basis: partial quotations of the config
  sources:
    - https://github.com/osaurus-ai/vmlx-swift-lm/blob/4546a5d720e7013adffdbddd728c6106e4f9e637/Tests/MLXLMTests/DFlashDrafterForwardTests.swift
    - https://github.com/osaurus-ai/vmlx-swift-lm/blob/4546a5d720e7013adffdbddd728c6106e4f9e637/Libraries/MLXLMCommon/SpecDec/DDTREE-DESIGN.md
    - https://github.com/ikawrakow/ik_llama.cpp/pull/2061

- repo: z-lab/Kimi-K2.5-DFlash
  names: [kimi-k2.5]
  shapes: {layout: dflash, sizes: [7168, 18432, 6, 64, 8, 128, 43008]}
  target: {repo: moonshotai/Kimi-K2.5, layers: 61, vocabulary: 163840}
  config:
    block_size: 8
    rope_theta: 50000
    rope_scaling:
      rope_type: yarn
      factor: 64.0
      mscale: 1.0
      mscale_all_dim: 1.0
      original_max_position_embeddings: 4096
      beta_fast: 32.0
      beta_slow: 1.0
    max_position_embeddings: 262144
    sliding_window: null
    dflash_config:
      target_layer_ids: [1, 12, 24, 35, 47, 58]
      mask_token_id: 163838
  basis: partial quotations of the config
  sources:
    - https://github.com/vllm-project/vllm-ascend/blob/16250323673c0231fbf2dbba710c211d6fd2f342/tests/ut/patch/platform/test_patch_speculative_config_dflash.py

- repo: z-lab/LLaMA3.1-8B-Instruct-DFlash-UltraChat
  names: [llama-3.1-8b]
  shapes: {layout: dflash, sizes: [4096, 12288, 5, 32, 8, 128, 20480]}
  target: {repo: meta-llama/Llama-3.1-8B-Instruct, layers: 32, vocabulary: 128256}
  config:
    block_size: 10
    rope_theta: 1000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 40960
    sliding_window: null
    dflash_config:
      mask_token_id: 128002
      target_layer_ids: [1, 8, 15, 22, 29]
  basis: a quotation of the config
  sources:
    - https://github.com/Ting-YuChou/LLM-Infrastructure-mvp/blob/5663abee5143699749e58a3aff4a56ac86fbccc5/tests/unit/test_nano_vllm_dflash.py

- repo: z-lab/Muse-Glimmer-30B-DFlash2
  names: [glimmer-30b]
  shapes: {layout: dflash2, sizes: [6656, 19968, 5, 32, 8, 128, 33280]}
  target: {repo: meta-models/Muse-Glimmer-30B, layers: 52, vocabulary: 202048}
  config:
    block_size: 16
    rope_theta: 500000
    rope_scaling: null
    rms_norm_eps: 1.0e-05
    hidden_act: silu
    max_position_embeddings: 131072
    is_causal: false
    sliding_window: 2048
    layer_types:
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
    dflash_config:
      final_logit_softcapping: 20.0
      mask_token_id: 201818
      output_multiplier: 0.19611613513818404
      selector_top_k: 16
      target_layer_ids: [1, 13, 25, 37, 49]
  basis: the published config
  sources:
    - https://github.com/mudler/vllm.cpp/blob/04fdf8fbae1546a9929e5e0cd399f52b513c68b8/tests/vllm/models/test_qwen3_dflash2_draft.cpp
    - https://github.com/ScalingIntelligence/Turbo-dLLM/blob/ae1eb3b4396e84a686a07eee1f53626672003ea2/tests/fixtures/dflash2/muse_glimmer_30b_weight_map.json

- repo: z-lab/Qwen3-8B-DFlash-b16
  names: [qwen3-8b]
  shapes: {layout: dflash, sizes: [4096, 12288, 5, 32, 8, 128, 20480]}
  target: {repo: Qwen/Qwen3-8B, layers: 36, vocabulary: 151936}
  sha256: c702878094f38ad5843e6ac40b327720b3147ffbf669a5d9ca1974865ca6c080
  size: 2097259104
  config:
    block_size: 16
    rope_theta: 1000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 40960
    sliding_window: null
    dflash_config:
      mask_token_id: 151669
      target_layer_ids: [1, 9, 17, 25, 33]
  basis: the published config
  sources:
    - https://github.com/sgl-project/SpecForge/blob/a6b6b0230009d15ec2a97a57384e6f53f0f96946/configs/qwen3-8b-dflash.json
    - https://github.com/bojieli/ai-infra-book/blob/5af9f8f17f56a272f8f15b6fb505ddd0e952b87b/calculations/sources/dflash-qwen3-8b/model.safetensors.header.json

- repo: z-lab/Qwen3.5-27B-DFlash
  names: [qwen3.5-27b]
  shapes: {layout: dflash, sizes: [5120, 17408, 5, 32, 8, 128, 25600]}
  target: {repo: Qwen/Qwen3.5-27B, layers: 64, vocabulary: 248320, marks: {output_gate_type: null}}
  config:
    block_size: 16
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    sliding_window: null
    dflash_config:
      mask_token_id: 248070
      target_layer_ids: [1, 16, 31, 46, 61]
  basis: partial quotations of the config
  sources:
    - https://github.com/osaurus-ai/vmlx-swift-lm/blob/4546a5d720e7013adffdbddd728c6106e4f9e637/Tests/MLXLMTests/DFlashDrafterForwardTests.swift
    - https://github.com/osaurus-ai/vmlx-swift-lm/blob/4546a5d720e7013adffdbddd728c6106e4f9e637/Libraries/MLXLMCommon/SpecDec/DDTREE-DESIGN.md

- repo: z-lab/Qwen3.5-35B-A3B-DFlash
  names: [qwen3.5-35b]
  shapes: {layout: dflash, sizes: [2048, 6144, 8, 32, 4, 128, 10240]}
  target: {repo: Qwen/Qwen3.5-35B-A3B, layers: 40, vocabulary: 248320}
  config:
    block_size: 16
    rope_theta: 10000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    sliding_window: null
    dflash_config:
      mask_token_id: 248070
      target_layer_ids: [1, 10, 19, 28, 37]
  basis: a training config of the same shapes
  sources:
    - https://github.com/sgl-project/SpecForge/blob/a6b6b0230009d15ec2a97a57384e6f53f0f96946/configs/qwen3.5-35b-a3b-dflash.json

- repo: z-lab/Qwen3.5-35B-A3B-DFlash
  names: [qwen3.5-35b]
  shapes: {layout: dflash, sizes: [2048, 6144, 6, 32, 8, 128, 16384]}
  target: {repo: Qwen/Qwen3.5-35B-A3B, layers: 40, vocabulary: 248320}
  config:
    block_size: 16
    rope_theta: 10000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    sliding_window: 4096
    layer_types:
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - full_attention
    dflash_config:
      mask_token_id: 248077
      target_layer_ids: [1, 6, 11, 16, 22, 27, 32, 37]
  basis: the published config
  sources:
    - https://github.com/day8reak/qwen3.5-35B-dflash/blob/07ee93c3adf858a52421234f3d2a3c760cd3c440/specs/upstream.lock.json
    - https://github.com/day8reak/qwen3.5-35B-dflash/blob/523822bd11166d12811ad4f30b7673b3d4673d31/specs/dflash-contract.json
    - https://github.com/Avarok-Cybersecurity/atlas/blob/109176c4b2081808e803e0e8cfeff451884b08e6/crates/spark-model/src/weight_loader/dflash_loader/fixtures/qwen3_5_4b_dflash_config.json

- repo: z-lab/Qwen3.5-4B-DFlash
  names: [qwen3.5-4b]
  shapes: {layout: dflash, sizes: [2560, 9728, 5, 32, 8, 128, 12800]}
  target: {repo: Qwen/Qwen3.5-4B, layers: 32, vocabulary: 248320}
  config:
    block_size: 16
    rope_theta: 10000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    sliding_window: null
    dflash_config:
      mask_token_id: 248070
      target_layer_ids: [1, 8, 15, 22, 29]
  basis: a training config of the same shapes
  sources:
    - https://github.com/sgl-project/SpecForge/blob/a6b6b0230009d15ec2a97a57384e6f53f0f96946/configs/qwen3.5-4b-dflash.json

- repo: z-lab/Qwen3.5-4B-DFlash
  names: [qwen3.5-4b]
  shapes: {layout: dflash, sizes: [2560, 9216, 6, 32, 8, 128, 20480]}
  target: {repo: Qwen/Qwen3.5-4B, layers: 32, vocabulary: 248320}
  sha256: 1eb221d36abb13a5f1b972f8d031a9723fad8cbb7d275abe548b60e77577eb42
  size: 1268859081
  config:
    is_causal: null
    block_size: 16
    rope_theta: 10000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    sliding_window: 4096
    layer_types:
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - full_attention
    dflash_config:
      mask_token_id: 248077
      target_layer_ids: [1, 5, 9, 13, 17, 21, 25, 29]
  basis: the published config
  sources:
    - https://github.com/Avarok-Cybersecurity/atlas/blob/109176c4b2081808e803e0e8cfeff451884b08e6/crates/spark-model/src/weight_loader/dflash_loader/fixtures/qwen3_5_4b_dflash_config.json
    - https://github.com/day8reak/qwen3.5-4B-dflash/blob/5a45f31394538d142062a3db77ebdc011c5c1e34/SOURCE_LOCK.json

- repo: z-lab/Qwen3.5-9B-DFlash
  names: [qwen3.5-9b]
  shapes: {layout: dflash, sizes: [4096, 12288, 6, 32, 8, 128, 32768]}
  target: {repo: Qwen/Qwen3.5-9B, layers: 32, vocabulary: 248320}
  sha256: 0a42274b32554f48de1faa0d42824e9c2ceda649c30ae0a731cddf410dd698c7
  size: 2583816465
  config:
    block_size: 16
    rope_theta: 10000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    sliding_window: 4096
    layer_types:
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - full_attention
    dflash_config:
      mask_token_id: 248077
      target_layer_ids: [1, 5, 9, 13, 17, 21, 25, 29]
  basis: partial quotations of the config
  sources:
    - https://github.com/hikmaai-io/fucina/blob/747a7ab7d8cd5674ba222429c6a6b71fa41556cd/cuda/test_qwen35_dflash_real_load.cc
    - https://github.com/hikmaai-io/fucina/blob/747a7ab7d8cd5674ba222429c6a6b71fa41556cd/docs/s1-dflash-design.md

- repo: z-lab/Qwen3.6-27B-DFlash
  names: [qwen3.6-27b]
  shapes: {layout: dflash, sizes: [5120, 17408, 5, 32, 8, 128, 25600]}
  target: {repo: Qwen/Qwen3.6-27B, layers: 64, vocabulary: 248320, marks: {output_gate_type: swish}}
  sha256: e0c050b34798d32728a164d2c3f1681746ff85c11945701b0205b654e2f1fdbe
  size: 3460432504
  config:
    block_size: 16
    rope_theta: 10000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    is_causal: null
    sliding_window: 2048
    layer_types:
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - full_attention
    dflash_config:
      mask_token_id: 248070
      target_layer_ids: [1, 16, 31, 46, 61]
  basis: the published config
  sources:
    - https://github.com/sgl-project/SpecForge/blob/a6b6b0230009d15ec2a97a57384e6f53f0f96946/configs/qwen3.6-27b-dflash.json
    - https://github.com/PacoZhou1/Pro6000d-community/blob/ff9d2f9920c5e9b549029449ebe3bb9f3cf86d9f/_dev/docs/evidence/specdecode/draft-verification.json

- repo: incoai/Qwen3.6-35B-A3B-DFlash2
  names: [qwen3.6-35b]
  shapes: {layout: dflash2, sizes: [2048, 6144, 6, 32, 8, 128, 16384]}
  target: {repo: Qwen/Qwen3.6-35B-A3B, layers: 40, vocabulary: 248320}
  sha256: d1f16c0ff85afbe6166fabfae998af3ec16fa11da87da4391b5e0e0a7c796a4d
  size: 1052513456
  config:
    block_size: 8
    rope_theta: 10000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    is_causal: false
    sliding_window: 2048
    layer_types:
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
    dflash_config:
      mask_token_id: 248077
      target_layer_ids: [1, 6, 11, 16, 22, 27, 32, 37]
      selector_top_k: 16
  basis: the published config
  sources:
    - https://huggingface.co/incoai/Qwen3.6-35B-A3B-DFlash2

- repo: z-lab/Qwen3.6-35B-A3B-DFlash
  names: [qwen3.6-35b]
  shapes: {layout: dflash, sizes: [2048, 6144, 8, 32, 4, 128, 10240]}
  target: {repo: Qwen/Qwen3.6-35B-A3B, layers: 40, vocabulary: 248320}
  config:
    block_size: 16
    rope_theta: 10000000
    rope_scaling:
      beta_fast: 32.0
      beta_slow: 1.0
      factor: 64.0
      original_max_position_embeddings: 4096
      rope_type: yarn
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    sliding_window: null
    dflash_config:
      mask_token_id: 248070
      target_layer_ids: [1, 10, 19, 28, 37]
  basis: the next entry, which was converted from these weights
  sources:
    - https://github.com/vllm-project/speculators/issues/761

- repo: z-lab/Qwen3.6-35B-A3B-DFlash
  names: [qwen3.6-35b]
  shapes: {layout: speculators, sizes: [2048, 6144, 8, 32, 4, 128, 10240], drafted: 248320}
  target: {repo: Qwen/Qwen3.6-35B-A3B, layers: 40, vocabulary: 248320}
  config:
    block_size: 16
    rope_theta: 10000000
    rope_scaling:
      beta_fast: 32.0
      beta_slow: 1.0
      factor: 64.0
      original_max_position_embeddings: 4096
      rope_type: yarn
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    sliding_window: null
    dflash_config:
      causal: true
      mask_token_id: 248070
      target_layer_ids: [1, 10, 19, 28, 37]
  basis: a quotation of the config, as converted to this layout by a user
  sources:
    - https://github.com/vllm-project/speculators/issues/761

- repo: z-lab/Qwen3.6-35B-A3B-DFlash
  names: [qwen3.6-35b]
  shapes: {layout: dflash, sizes: [2048, 6144, 6, 32, 8, 128, 16384]}
  target: {repo: Qwen/Qwen3.6-35B-A3B, layers: 40, vocabulary: 248320}
  sha256: 1fb90ef50a32bfb8dd2abfe601dd3608d6d5b59dc342820a98830f76f8cd72b7
  size: 771819674
  config:
    block_size: 16
    rope_theta: 10000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    sliding_window: 4096
    layer_types:
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - full_attention
    dflash_config:
      mask_token_id: 248077
      target_layer_ids: [1, 6, 11, 16, 22, 27, 32, 37]
  basis: partial quotations of the config
  sources:
    - https://github.com/bstnxbt/dflash-mlx/blob/0e8455df601b15dca2188396174ad76c3d7b2dcc/tests/test_draft_config_schema.py
    - https://github.com/mudler/vllm.cpp/blob/d85906ae589661f8321ff393d24bef9d31f4214f/.agents/specs/dflash-spec-decode.md
    - https://github.com/pie-project/pie/blob/1a020a3b3b546c643efb8ba91a4b72adc74b5445/crates/models/src/drafter/dflash.rs

- repo: z-lab/Qwen3.8-27B-DFlash2
  names: [qwen3.8-27b]
  shapes: {layout: dflash2, sizes: [5120, 17408, 5, 32, 8, 128, 25600]}
  target: {repo: Qwen/Qwen3.8-27B, layers: 64, vocabulary: 248320}
  sha256: 67fc76d68dc5a9415511a4f394ef744d67510cd20e93b37cc2cc7d28e4bab65c
  size: 3848817896
  config:
    block_size: 8
    rope_theta: 10000000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    max_position_embeddings: 262144
    is_causal: false
    sliding_window: 2048
    layer_types:
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
      - sliding_attention
    dflash_config:
      mask_token_id: 248070
      selector_top_k: 16
      target_layer_ids: [5, 19, 33, 47, 61]
  basis: the published config
  sources:
    - https://github.com/mudler/vllm.cpp/blob/04fdf8fbae1546a9929e5e0cd399f52b513c68b8/tests/vllm/models/test_qwen3_dflash2_draft.cpp
    - https://github.com/TimYangst/llm-tech-matrix/blob/c2fd87c8e3a76ff72309f1ad8ea364dc464aeba7/data/sources/qwen3.8-27b/manifest.json
    - https://github.com/TimYangst/llm-tech-matrix/blob/c2fd87c8e3a76ff72309f1ad8ea364dc464aeba7/tasks/models/qwen3.8-27b.md

- repo: RedHatAI/gemma-4-31B-it-speculator.dflash
  names: [gemma-4-31b]
  shapes: {layout: speculators, sizes: [5376, 21504, 5, 32, 16, 256, 26880], drafted: 32000}
  target: {repo: google/gemma-4-31B-it, layers: 60, vocabulary: 262144}
  config:
    block_size: 8
    rope_theta: 10000
    rope_scaling: null
    rms_norm_eps: 1.0e-06
    max_position_embeddings: 262144
    dflash_config:
      mask_token_id: 4
      target_layer_ids: [0, 16, 28, 46, 57]
  basis: partial quotations of the config
  sources:
    - https://github.com/eordano/speaches-plus/blob/098886cd50e9dc334c49b3ba376e743ca6a2592d/rust/crates/nv-specdecode/tests/dflash_gemma4_chain_geometry.rs
    - https://github.com/Codys12/tt-metal/blob/f1414ce1b856ae18f77cda3ec5e3e29ae2ede743/models/demos/gemma4_cody/tt/dflash/README.md

- repo: RedHatAI/Qwen3-8B-speculator.dflash
  names: [qwen3-8b]
  shapes: {layout: speculators, sizes: [4096, 12288, 5, 32, 8, 128, 20480], drafted: 32000}
  target: {repo: Qwen/Qwen3-8B, layers: 36, vocabulary: 151936}
  config:
    block_size: 8
    rms_norm_eps: 1.0e-06
    hidden_act: silu
    sliding_window: null
    dflash_config:
      mask_token_id: 151669
      target_layer_ids: [1, 9, 17, 25, 33]
  basis: partial quotations of the config
  sources:
    - https://github.com/ScalingIntelligence/Turbo-dLLM/blob/ae1eb3b4396e84a686a07eee1f53626672003ea2/tests/unit/models/test_dflash_model.py
