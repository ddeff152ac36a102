"""One module for each family of Hugging Face models.

Each has `architecture(config)`, which also refuses what is not supported, and
`build(config, weights)`, which gives the float network. Unless it translates, it also has
`length_limit(config)`. For costing without PyTorch, `SETTINGS` reads the config of each of its
types, and `blank_weights(config)` gives the shapes of the weights.
"""

from types import ModuleType
from typing import Any

from hwsim.design.limits import MAX_TOKENS
from hwsim.models.config import TASKS
from hwsim.models.families import bert, gpt2, llama, marian, t5

FAMILIES: dict[str, ModuleType] = {
    "t5": t5,
    "marian": marian,
    "bart": marian,
    "gpt2": gpt2,
    "llama": llama,
    "qwen2": llama,
    "mistral": llama,
    "bert": bert,
    "distilbert": bert,
    "roberta": bert,
}


def auto_class(config: Any) -> Any:
    """The class of transformers that loads this model with the head of its task."""
    import transformers

    match TASKS[config.model_type]:
        case "translation":
            return transformers.AutoModelForSeq2SeqLM
        case "language_model":
            return transformers.AutoModelForCausalLM
        case "classification":
            return transformers.AutoModelForSequenceClassification


def length_limit(config: Any) -> tuple[int, str]:
    """The most tokens of a sequence, and the name of the option that sets that."""
    if TASKS[config.model_type] == "translation":
        positions = getattr(config, "max_position_embeddings", MAX_TOKENS)
        return min((positions, "max_position_embeddings"), (MAX_TOKENS, "translation length"))
    limit: tuple[int, str] = FAMILIES[config.model_type].length_limit(config)
    return limit
