"""A model's config.json, however its publisher has nested it."""

from .._core.files import Json

# As layer_types names them.
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
# Outermost first: an omni model keeps its text_config inside its thinker_config. The last is the speculators layout's.
_NESTED = ("thinker_config", "text_config", "llm_config", "language_config", "transformer_layer_config")
# Gemma 3's published configs leave out whatever equals Transformers' defaults.
_DEFAULTS = {"gemma3_text": {"vocab_size": 262208, "max_position_embeddings": 131072}}


def language_model(config: Json) -> Json:
    """Return the language model's settings, with those of a multimodal wrapper beneath them."""
    flat = dict(config)
    for key in _NESTED:
        if isinstance(inner := flat.get(key), dict):
            flat.update({name: value for name, value in inner.items() if value is not None})
    return {**_DEFAULTS.get(str(flat.get("model_type")), {}), **flat}
