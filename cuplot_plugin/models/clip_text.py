"""CLIP's text encoder, which turns prompts into class vectors."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import tensors_sha256, to_device

_PROMPTS_PER_PASS = 256


class TextEncoder:
    """The frozen text half of an open_clip model. Copies of the classifier share it."""

    def __init__(
        self, model: Any, tokenize: Callable[[list[str]], Tensor], class_names: Sequence[str]
    ) -> None:
        self._model = model.requires_grad_(False)
        self.tokenize, self.class_names = tokenize, class_names

    def __deepcopy__(self, _: object) -> Self:
        return self

    def digest(self, texts: Sequence[Sequence[str]]) -> str:
        """Hash all that the class vectors depend on: weights, activation functions and prompts."""
        has_quick_gelu = any(type(one).__name__ == "QuickGELU" for one in self._model.modules())
        parts = [tensors_sha256(self._model.state_dict()), has_quick_gelu, self.class_names, texts]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @torch.no_grad()
    def class_vectors(self, texts: Sequence[Sequence[str]]) -> Tensor:
        """Return the (c, r) mean direction of each class's prompts, times the logit scale."""
        tokens = self.tokenize([text for of_class in texts for text in of_class])
        vectors = torch.cat([self.encode(chunk) for chunk in tokens.split(_PROMPTS_PER_PASS)])
        means = [of_class.mean(0) for of_class in vectors.split([len(one) for one in texts])]
        return self._model.logit_scale.exp() * F.normalize(torch.stack(means))

    def embed(self, words: str) -> Tensor:
        """Return the (tokens, width) embeddings of the words, without the start and end tokens."""
        table, (tokens,) = self._token_table(), self.tokenize([words])
        return table.weight[tokens[1 : int(tokens.argmax())]].clone()

    def encode(self, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        """Return the (prompts, r) features of tokenised prompts, with the logit scale as length.

        A (k, width) `context` replaces the embeddings of the k tokens that follow the start token.
        The encoder then moves to its device, and passes gradients back to it.
        """

        def insert_context(_: nn.Module, __: Any, embeddings: Tensor) -> Tensor:
            assert context is not None
            start, _replaced, rest = embeddings.tensor_split([1, 1 + len(context)], 1)
            return torch.cat([start, context.expand(len(tokens), -1, -1), rest], 1)

        scale = self._model.logit_scale
        with ExitStack() as stack:
            if context is not None:
                self._model.to(context)
                stack.enter_context(self._token_table().register_forward_hook(insert_context))
            length = stack.enter_context(self._without_padding(tokens))
            features = self._model.encode_text(to_device(tokens[:, :length], scale.device))
        return scale.exp() * F.normalize(features)

    def _is_causal(self) -> bool:
        """Return whether it has OpenAI's design: causal attention, read out at the end token."""
        has_mask = getattr(self._model, "attn_mask", None) is not None
        return has_mask and getattr(self._model, "text_pool_type", "") == "argmax"

    def _token_table(self) -> nn.Embedding:
        if not self._is_causal():
            raise InputError(
                "Prompts can be tuned only in a text encoder of OpenAI's design. Use a CLIP such "
                "as ViT-B-16 or RN50."
            )
        return self._model.token_embedding

    @contextmanager
    def _without_padding(self, tokens: Tensor) -> Iterator[int]:
        """Shorten a causal encoder to the longest prompt, and yield that length.

        Padding cannot reach the end token, and is most of the 77 positions.
        """
        if not self._is_causal():
            yield tokens.shape[1]
            return
        model, length = self._model, int(tokens.argmax(1).max()) + 1  # The end has the highest ID.
        positions, mask = model.positional_embedding, model.attn_mask
        model.positional_embedding = nn.Parameter(positions[:length], requires_grad=False)
        model.attn_mask = mask[:length, :length]
        try:
            yield length
        finally:
            model.positional_embedding, model.attn_mask = positions, mask
