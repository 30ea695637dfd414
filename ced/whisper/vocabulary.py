"""Reading a checkpoint's tokenizer files, or the stock ones where it was published without."""

from pathlib import Path

from ced.errors import ModelError
from ced.text.tokenizer import Tokenizer, Tokens
from ced.whisper.checkpoint import Checkpoint, read_json
from ced.whisper.hub import stock_tokenizer_file


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    whole, plain, added = (
        checkpoint.folder / name for name in ("tokenizer.json", "vocab.json", "added_tokens.json")
    )
    if whole.exists():
        spellings, special = _read_whole(whole)
    elif plain.exists():
        spellings = read_json(plain)
        special = read_json(added) if added.exists() else _read_stock(checkpoint)[1]
    else:
        spellings, special = _read_stock(checkpoint)
    if "<|endoftext|>" in spellings:
        special["<|endoftext|>"] = spellings["<|endoftext|>"]
    return Tokenizer(spellings, special, checkpoint.dimensions.vocabulary, checkpoint.generation)


def _read_stock(checkpoint: Checkpoint) -> tuple[Tokens, Tokens]:
    try:
        return _read_whole(stock_tokenizer_file(checkpoint.dimensions.vocabulary))
    except ModelError as error:
        raise ModelError(f"{checkpoint.folder} needs a tokenizer.json: it has none, and {error}") from error


def _read_whole(path: Path) -> tuple[Tokens, Tokens]:
    record = read_json(path)
    try:
        special = {added["content"]: added["id"] for added in record["added_tokens"]}
        return dict(record["model"]["vocab"]), special
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"tokenizer.json in {path.parent} holds no byte-level vocabulary") from error
