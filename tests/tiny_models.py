"""Tiny Hugging Face models of each family, with random, distinct, non-zero parameters.

`tiny_checkpoint("marian", Numerics(weight_bits=5))` is all that most tests need.
"""

import io
import json
import shutil
import string
import tempfile
from functools import cache
from pathlib import Path

import sentencepiece
import torch
import transformers

from hwsim.design import Numerics
from hwsim.models.families import auto_class
from hwsim.models.loading import load_model
from hwsim.quantization.calibration.text import calibration_text
from hwsim.quantization.quantizer import quantize

FAMILIES = ("t5", "t5-gated", "marian", "marian-swish", "bart")
# llama has grouped queries and a tied table, qwen2 has biases and a table of its own, and mistral
# has one head of keys, a sliding window of 64 and a tokenizer that starts each text with <s>.
LANGUAGE_MODELS = ("gpt2", "llama", "qwen2", "mistral")
# Only bert has segments, and only distilbert has ReLU in its pooler.
CLASSIFIERS = ("bert", "distilbert", "roberta")
LABELS = ("negative", "neutral", "positive")
SENTENCES = ["The house is wonderful.", "Rain fell.", "Prices rose again in the north on Monday."]
VOCABULARY = 97

_ROOT = tempfile.TemporaryDirectory(prefix="hwsim-tiny-")
_SHORT_LINES = [" ".join(line.split()[:4]) for line in calibration_text(None, "en", 200)]


@cache
def tiny_calibration():
    """A short calibration file, which keeps quantizing quick."""
    path = Path(_ROOT.name) / "calibration.en"
    path.write_text("\n".join(_SHORT_LINES[:24] + SENTENCES), encoding="utf-8")
    return path


@cache
def tiny_folder(family):
    folder = Path(_ROOT.name) / family
    torch.manual_seed((*FAMILIES, *LANGUAGE_MODELS, *CLASSIFIERS).index(family))
    module = random_module(family)
    transformers.logging.disable_progress_bar()
    module.save_pretrained(folder)
    _write_tokenizer(family, folder)
    return folder


def random_module(family, **settings):
    """A transformers module. `settings` replace those of a language model or a classifier."""
    config = _translation_config(family) if family in FAMILIES else _config(family, settings)
    module = auto_class(config).from_config(config)
    if family == "t5-gated":
        module.lm_head.weight = torch.nn.Parameter(module.lm_head.weight.clone())
    _randomize(module, sinusoids=family.startswith("marian"))
    if family.startswith("marian"):
        module.generation_config.bad_words_ids = [[module.config.pad_token_id]]
        module.generation_config.renormalize_logits = True
    if family == "bart":
        module.generation_config.forced_bos_token_id = 0
    if family in FAMILIES:
        module.generation_config.forced_eos_token_id = None
    return module


@cache
def tiny_model(family="t5"):
    return load_model(tiny_folder(family), "en-de" if family in FAMILIES else None)


def tiny_example(family):
    """An `Example`: a source and a decoder's input, a window, or the sequence of a pair."""
    model = tiny_model(family)
    if family in LANGUAGE_MODELS:
        return (model.tokenizer.encode_text(SENTENCES[0]),)
    if family in CLASSIFIERS:
        return (*model.tokenizer.encode_pairs([SENTENCES[:2]], model.generation.max_length),)
    (source,) = model.tokenizer.encode(SENTENCES[:1])
    return source, [model.generation.start, *source[:7]]


@cache
def tiny_checkpoint(family="t5", numerics=Numerics()):  # noqa: B008
    return quantize(tiny_model(family), numerics, calibration=tiny_calibration())


def altered_folder(family, parent, **settings_by_file):
    """A copy of the folder with more settings, as in `generation_config={"min_length": 5}`."""
    folder = shutil.copytree(tiny_folder(family), parent / "modèle 1")
    for stem, settings in settings_by_file.items():
        path = folder / f"{stem}.json"
        path.write_text(
            json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings)
        )
    return folder


def _config(family, settings):
    shape = {"vocab_size": VOCABULARY, "hidden_size": 24, "max_position_embeddings": 96}
    shape |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    if family in LANGUAGE_MODELS:
        shape |= {"bos_token_id": 0, "eos_token_id": 0}
    else:
        shape |= {"id2label": dict(enumerate(LABELS))}
    grouped = {"intermediate_size": 40, "num_attention_heads": 4, "num_key_value_heads": 2}
    particular = {
        "gpt2": {"n_inner": 40},
        "llama": grouped | {"head_dim": 8, "tie_word_embeddings": True},
        "qwen2": grouped,
        "mistral": grouped | {"num_key_value_heads": 1, "sliding_window": 64, "bos_token_id": 1},
        "bert": {"intermediate_size": 40},
        "distilbert": {"hidden_dim": 40},
        "roberta": {"intermediate_size": 40, "max_position_embeddings": 98, "type_vocab_size": 1},
    }
    return transformers.AutoConfig.for_model(family, **shape | particular[family] | settings)


def _translation_config(family):
    if family.startswith("t5"):
        gated = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
        return transformers.T5Config(
            vocab_size=VOCABULARY,
            d_model=24,
            d_kv=8,
            num_heads=2,
            d_ff=37,
            num_layers=2,
            relative_attention_num_buckets=8,
            relative_attention_max_distance=10,
            decoder_start_token_id=0,
            **(gated if family == "t5-gated" else {}),
        )
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 37}
    shared = {f"{stack}_{key}": n for stack in ("encoder", "decoder") for key, n in sizes.items()}
    shared |= {"vocab_size": VOCABULARY, "d_model": 20, "max_position_embeddings": 96}
    if family == "bart":
        return transformers.BartConfig(**shared)
    return transformers.MarianConfig(
        **shared,
        activation_function="swish" if family == "marian-swish" else "relu",
        scale_embedding=True,
        pad_token_id=VOCABULARY - 1,
        decoder_start_token_id=VOCABULARY - 1,
    )


@torch.no_grad()
def _randomize(module, sinusoids):
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if (sinusoids and "embed_positions" in name) or name.endswith(("_ids", "inv_freq")):
            continue
        if ("norm" in name.lower() or ".ln_" in name) and name.endswith("weight"):
            tensor.uniform_(0.5, 1.5)
        elif "relative_attention_bias" in name:
            tensor.normal_()
        elif name.endswith("bias"):
            tensor.normal_(std=0.2)
        else:
            # T5 does not scale its scores, so its queries start smaller.
            tensor.normal_(
                std=(0.5 if name.endswith(".q.weight") else 1.2) / tensor.shape[1] ** 0.5
            )


@cache
def _piece_model():
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_SHORT_LINES),
        model_writer=proto,
        vocab_size=VOCABULARY - 3,
        model_type="bpe",
        eos_id=0,
        unk_id=1,
        bos_id=-1,
        minloglevel=2,
    )
    return proto.getvalue()


def _numbered(*tokens):
    return {token: i for i, token in enumerate(tokens)}


def _write_tokenizer(family, folder):
    """Those of language models and classifiers have a token for each ASCII character."""
    letters = [chr(code) for code in range(33, 127)]
    if family in ("gpt2", "llama", "qwen2"):
        kind = transformers.Qwen2Tokenizer if family == "qwen2" else transformers.GPT2Tokenizer
        # As bytes, a space and a line break have these spellings.
        tokenizer = kind(vocab=_numbered("<|endoftext|>", *letters, "\u0120", "\u010a"), merges=[])
    elif family == "mistral":
        vocabulary = _numbered("</s>", "<s>", "<unk>", *letters[:-2], "\u2581", "<0x0A>")
        tokenizer = transformers.LlamaTokenizer(vocab=vocabulary, merges=[], add_bos_token=True)
    elif family in ("bert", "distilbert"):
        kind = transformers.BertTokenizer if family == "bert" else transformers.DistilBertTokenizer
        specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        starts = string.ascii_lowercase + string.digits
        inner = [f"##{letter}" for letter in starts]
        tokenizer = kind(vocab=_numbered(*specials, *starts, *inner, *string.punctuation[:20]))
    elif family in ("bart", "roberta"):
        kind = transformers.BartTokenizer if family == "bart" else transformers.RobertaTokenizer
        vocabulary = _numbered("<s>", "<pad>", "</s>", "<unk>", *letters[:90], "\u0120", "<mask>")
        tokenizer = kind(vocab=vocabulary, merges=[])
    else:
        _write_piece_tokenizer(family, folder)
        return
    tokenizer.save_pretrained(folder)


def _write_piece_tokenizer(family, folder):
    splitter = sentencepiece.SentencePieceProcessor(model_proto=_piece_model())
    pieces = [splitter.id_to_piece(i) for i in range(2, len(splitter))]
    if family.startswith("marian"):
        for side in ("source", "target"):
            (folder / f"{side}.spm").write_bytes(_piece_model())
        tokens = ["</s>", "<unk>", *pieces, ">>de<<", ">>fr<<", "<pad>"]
        (folder / "vocab.json").write_text(json.dumps(_numbered(*tokens)))
    else:
        scored = [(token, -1.0) for token in ["<pad>", "</s>", "<unk>", *pieces]]
        transformers.T5Tokenizer(vocab=scored, extra_ids=0).save_pretrained(folder)
