"""Tokenizers and encoders, for Python's strings and for string tensors."""

from numtensor.text.encoders import CharacterEncoder, TokenTextEncoder
from numtensor.text.tokenizers import CharacterTokenizer, Tokenizer

__all__ = ["CharacterEncoder", "CharacterTokenizer", "TokenTextEncoder", "Tokenizer"]
