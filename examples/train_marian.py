"""Train a Transformer on parallel text and save it in the layout of an opus-mt checkpoint."""

import argparse
import io
import json
import random
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import sacrebleu
import sentencepiece
import torch
from torch.nn.functional import cross_entropy, linear
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, MarianConfig, MarianMTModel, MarianTokenizer
from transformers.utils.logging import disable_progress_bar

from hwsim import progress
from hwsim.errors import InputError
from hwsim.files.corpus import read_parallel

EOS_ID, UNKNOWN_ID = 0, 1
MAX_POSITIONS = 512
WARMUP_SHARE = 0.15

Pairs = list[tuple[str, str]]
Example = tuple[torch.Tensor, torch.Tensor]  # source and target token ids


@dataclass(frozen=True)
class Preset:
    layers: int  # in the encoder, and again in the decoder
    width: int
    heads: int
    feed_forward_width: int
    pieces: int
    dropout: float
    batch_tokens: int
    learning_rate: float


PRESETS = {
    # A few epochs leave so small a model little time to overfit, and dropout is slow on a CPU.
    "small": Preset(3, 128, 4, 512, 4_000, dropout=0.0, batch_tokens=1_500, learning_rate=2e-3),
    "paper": Preset(6, 768, 12, 3072, 14_000, dropout=0.1, batch_tokens=8_000, learning_rate=3e-4),
}


def marian_config(preset: Preset, pieces: int) -> MarianConfig:
    """As in opus-mt, <pad> follows the last piece and also starts the decoder."""
    return MarianConfig(
        architectures=["MarianMTModel"],
        vocab_size=pieces + 1,
        d_model=preset.width,
        encoder_layers=preset.layers,
        decoder_layers=preset.layers,
        encoder_attention_heads=preset.heads,
        decoder_attention_heads=preset.heads,
        encoder_ffn_dim=preset.feed_forward_width,
        decoder_ffn_dim=preset.feed_forward_width,
        activation_function="relu",
        dropout=preset.dropout,
        max_position_embeddings=MAX_POSITIONS,
        scale_embedding=True,
        init_std=(2 * preset.width) ** -0.5,
        eos_token_id=EOS_ID,
        pad_token_id=pieces,
        decoder_start_token_id=pieces,
    )


def new_model(config: MarianConfig) -> MarianMTModel:
    model = MarianMTModel(config)
    pad = config.pad_token_id
    with torch.no_grad():
        model.get_input_embeddings().weight[pad] = 0
    model.generation_config = GenerationConfig(
        bad_words_ids=[[pad]],
        decoder_start_token_id=pad,
        pad_token_id=pad,
        eos_token_id=EOS_ID,
        forced_eos_token_id=EOS_ID,
        max_length=MAX_POSITIONS,
    )
    return model


def read_pairs(source: Path, target: Path) -> Pairs:
    return [pair for pair in zip(*read_parallel([source, target]), strict=True) if all(pair)]


def train_tokenizer(pairs: Pairs, pieces: int, language_pair: str, out: Path) -> MarianTokenizer:
    """Learn one set of pieces for both languages; a small corpus may yield fewer than asked."""
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(sentence for pair in pairs for sentence in pair),
        model_writer=proto,
        vocab_size=pieces,
        hard_vocab_limit=False,
        character_coverage=1.0,
        input_sentence_size=2_000_000,
        eos_id=EOS_ID,
        unk_id=UNKNOWN_ID,
        bos_id=-1,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    names = [*processor.id_to_piece(list(range(len(processor)))), "<pad>"]
    source_language, _, target_language = language_pair.partition("-")
    with tempfile.TemporaryDirectory() as scratch:
        spm, vocabulary = Path(scratch, "pieces.spm"), Path(scratch, "vocab.json")
        spm.write_bytes(proto.getvalue())
        vocabulary.write_text(json.dumps({name: index for index, name in enumerate(names)}))
        tokenizer = MarianTokenizer(
            str(spm),
            str(spm),
            str(vocabulary),
            source_lang=source_language,
            target_lang=target_language,
            model_max_length=MAX_POSITIONS,
        )
        tokenizer.save_pretrained(out)
    return tokenizer


def tokenize(pairs: Pairs, tokenizer: MarianTokenizer) -> list[Example]:
    examples = [
        (
            torch.tensor(tokenizer.encode(source)),
            torch.tensor(tokenizer(text_target=target).input_ids),
        )
        for source, target in progress.track(pairs, "Tokenizing", "pair")
    ]
    fitting = [example for example in examples if longer_side(example) <= MAX_POSITIONS]
    if len(fitting) < len(examples):
        progress.note(f"Left out {len(examples) - len(fitting)} pairs over {MAX_POSITIONS} tokens")
    return fitting


def longer_side(example: Example) -> int:
    return max(map(len, example))


def batch_by_length(
    examples: list[Example], tokens: int, rng: random.Random
) -> list[list[Example]]:
    """Shuffled batches of sentences of like length, which waste little work on padding."""
    batches: list[list[Example]] = [[]]
    for example in sorted(rng.sample(examples, len(examples)), key=longer_side):
        if batches[-1] and (len(batches[-1]) + 1) * longer_side(example) > tokens:
            batches.append([])
        batches[-1].append(example)
    rng.shuffle(batches)
    return batches


def batch_loss(model: MarianMTModel, batch: list[Example]) -> torch.Tensor:
    pad = model.config.pad_token_id
    source, target = (
        pad_sequence(list(side), batch_first=True, padding_value=pad).to(model.device)
        for side in zip(*batch, strict=True)
    )
    hidden = model.model(
        input_ids=source,
        attention_mask=source != pad,
        decoder_input_ids=model.prepare_decoder_input_ids_from_labels(target),
        use_cache=False,
    ).last_hidden_state
    # Marian has no <pad> logit. Leaving it out also keeps that shared embedding row at zero.
    real = target != pad
    logits = linear(hidden[real], model.lm_head.weight[:pad], model.final_logits_bias[0, :pad])
    return cross_entropy(logits, target[real], label_smoothing=0.1)


def greedy_bleu(model: MarianMTModel, tokenizer: MarianTokenizer, pairs: Pairs) -> float:
    sources, references = zip(*sorted(pairs, key=lambda pair: len(pair[0])), strict=True)
    translations: list[str] = []
    model.eval()
    for start in progress.track(range(0, len(sources), 128), "Validating", "batch"):
        inputs = tokenizer(list(sources[start : start + 128]), padding=True, return_tensors="pt")
        length_cap = min(2 * inputs.input_ids.shape[1] + 10, MAX_POSITIONS)
        tokens = model.generate(**inputs.to(model.device), max_length=length_cap)
        translations += tokenizer.batch_decode(tokens, skip_special_tokens=True)
    return sacrebleu.corpus_bleu(translations, [references]).score


def train(args: argparse.Namespace) -> None:
    """Train, and keep in `args.out` the epoch with the best validation BLEU."""
    preset = PRESETS[args.preset]
    training, validation = read_pairs(*args.train), read_pairs(*args.validation)
    rng = random.Random(args.seed)
    torch.manual_seed(args.seed)
    sentencepiece.set_random_generator_seed(args.seed)

    tokenizer = train_tokenizer(training, preset.pieces, args.pair, args.out)
    examples = tokenize(training, tokenizer)
    model = new_model(marian_config(preset, tokenizer.pad_token_id)).to(args.device)
    # Marian learns an output bias, which transformers holds as a buffer.
    parameters = [*model.parameters(), model.final_logits_bias.requires_grad_()]
    optimizer = torch.optim.AdamW(parameters, preset.learning_rate, betas=(0.9, 0.98), fused=True)
    steps = args.epochs * len(batch_by_length(examples, preset.batch_tokens, rng))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / WARMUP_SHARE, (steps - step) / (1 - WARMUP_SHARE)) / steps,
    )

    best_bleu = -1.0
    for epoch in range(1, args.epochs + 1):
        model.train()
        batches = batch_by_length(examples, preset.batch_tokens, rng)
        total_loss = 0.0
        for batch in progress.track(batches, f"Epoch {epoch}", "batch"):
            loss = batch_loss(model, batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            total_loss += loss.item()
        bleu = greedy_bleu(model, tokenizer, validation)
        progress.note(
            f"Epoch {epoch}: loss {total_loss / len(batches):.3f}, validation BLEU {bleu:.2f}"
        )
        if bleu > best_bleu:
            best_bleu = bleu
            model.save_pretrained(args.out)
    print(f"{args.out}: validation BLEU {best_bleu:.2f}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    files = ("SOURCE", "TARGET")
    parser.add_argument("--train", nargs=2, type=Path, metavar=files, help="plain or gzipped")
    parser.add_argument("--validation", nargs=2, type=Path, metavar=files, help="picks the epoch")
    parser.add_argument("--pair", default="en-de", help="languages (default: en-de)")
    parser.add_argument("--preset", choices=PRESETS, default="small")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="a PyTorch device, such as cuda")
    parser.add_argument("--config-only", action="store_true", help="write config.json and stop")
    parser.add_argument("--out", type=Path, required=True, help="the model's folder")
    args = parser.parse_args(argv)

    if args.config_only:
        preset = PRESETS[args.preset]
        marian_config(preset, preset.pieces).save_pretrained(args.out)
        return
    if not (args.train and args.validation):
        parser.error("give --train and --validation, or --config-only")
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")
    disable_progress_bar()
    warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
    try:
        train(args)
    except InputError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
