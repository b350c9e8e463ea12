"""FOA (Niu et al., 2024): search for a ViT's input prompts with CMA-ES, by forward passes alone.

Equation numbers are the paper's. Without source data, the fitness is the entropy alone, and no
activation is shifted.
"""

import math
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Adapter, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32, device_of, in_float32, to_device
from cuplot_plugin.blocks import LazyBuffer, entropy
from cuplot_plugin.blocks.evolution import CmaEs
from cuplot_plugin.blocks.source_data import SourceData

_TUNED_BATCH_SIZE = 64  # λ is for batches of this size, since the entropy is a sum over the batch.


class _Vit(NamedTuple):
    entry: nn.Module  # Its input is the tokens, with their position embeddings added.
    norms: list[nn.Module]  # Each is the first to normalise the output of one block.
    width: int
    patch_pixels: int


class _Pass(NamedTuple):
    logits: Tensor  # (n, c)
    features: Tensor  # (n, r): the head's input
    class_tokens: Tensor  # (n, blocks × width)


@register_method("foa")
class Foa(Adapter, predicts="after", source=True):
    class Options(cuplot_plugin.Options):
        num_prompts: int = option(3, "The number of tokens that are added.", least=1, most=16)
        population: int = option(
            28,
            "K: the forward passes for each batch. One of them retries the last batch's best.",
            least=5,
        )
        fitness_lambda: float = option(
            0.4,
            "λ: the weight of the distance from the source's statistics.",
            least=0,
            search=[0.1, 0.2, 0.4, 0.8],
        )
        shift: float = option(
            1.0,
            "γ: how far the features are shifted back to the source's mean.",
            least=0,
            search=[0.0, 0.5, 1.0],
        )

    _prompts: Tensor  # (prompts × width,): the best for the last batch

    def __init__(self, model: nn.Module, source: object = None, **options: Any) -> None:
        super().__init__(model, **options)
        vit, device = _find_vit(self.model), device_of(self.model)
        size = self.options.num_prompts * vit.width
        self._search = CmaEs(size, self.options.population - 1)
        bound = math.sqrt(6 / (3 * vit.patch_pixels + vit.width))  # Xavier's, as in VPT
        prompts = torch.empty(size).uniform_(-bound, bound, generator=self.generator)
        self.register_buffer("_prompts", prompts.to(device))
        self._source_tokens = LazyBuffer(device)  # (2, blocks × width): deviation and mean
        self._source_features, self._test_features = LazyBuffer(device), LazyBuffer(device)  # (r,)
        self._jacobian: Tensor | None = None  # (c, r): of the head, which never changes
        if source is not None:
            self._measure_source(SourceData(source))

    @torch.no_grad()
    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        drawn = self._search.ask(self.generator)
        candidates = torch.cat([to_device(drawn, images.device), self._prompts[None]])
        logits, losses, means = [], [], []
        for prompts in candidates:
            result = self._run(images, prompts)
            logits.append(result.logits)
            losses.append(self._fitness(result))
            means.append(result.features.mean(0))
        fitness = torch.stack(losses).nan_to_num(math.inf, math.inf).cpu()
        best = int(fitness.argmin())
        predicted = self._shifted(logits[best if self.status().predicts == "after" else -1], images)
        if fitness[best].isfinite():
            self._search.tell(candidates.float().cpu(), fitness)  # Eq. 6
            self._prompts = candidates[best].clone()
            self._test_features.update_average(torch.stack(means).mean(0), momentum=0.9)  # Eq. 9
        return predicted

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        return self._shifted(self._run(images, self._prompts).logits, images)

    def _fitness(self, result: _Pass) -> Tensor:
        """Return Eq. 5: the entropy, plus the distance from the source's token statistics."""
        loss, tokens = entropy(result.logits).sum(), result.class_tokens
        if not self._source_tokens.is_set:
            return loss
        source_std, source_mean = self._source_tokens.value
        distance = (tokens.mean(0) - source_mean).square().sum()
        if len(tokens) > 1:
            distance += (tokens.std(0) - source_std).square().sum()
        return loss + self.options.fitness_lambda * distance * len(tokens) / _TUNED_BATCH_SIZE

    def _shifted(self, logits: Tensor, images: Tensor) -> Tensor:
        """Apply Eq. 7 and 8. The head is linear, so shifting the features shifts the logits."""
        if not (self._source_features.is_set and self._test_features.is_set):
            return logits
        shift = self.options.shift * (self._source_features.value - self._test_features.value)
        if self._jacobian is None:
            with in_float32(images):
                self._jacobian = self.head_for(images).slopes(images)
        return logits + (self._jacobian.to(shift) * shift).sum(1)

    def _run(self, images: Tensor, prompts: Tensor | None) -> _Pass:
        """Run the model with any prompts after its class token."""
        vit, head, class_tokens = _find_vit(self.model), self.head_for(images), list[Tensor]()

        def add_prompts(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
            assert prompts is not None
            (tokens,) = args
            added = prompts.to(tokens).view(-1, vit.width).expand(len(tokens), -1, -1)
            return torch.cat([tokens[:, :1], added, tokens[:, 1:]], 1)

        def keep_class_token(_: nn.Module, __: Any, tokens: Tensor) -> None:
            class_tokens.append(tokens[:, 0].clone())  # A view would keep all the tokens alive.

        with ExitStack() as hooks:
            if prompts is not None:
                hooks.enter_context(vit.entry.register_forward_pre_hook(add_prompts))
            for norm in vit.norms:
                hooks.enter_context(norm.register_forward_hook(keep_class_token))
            logits, features = head.forward(images)
        return _Pass(*map(at_least_float32, (logits, features, torch.cat(class_tokens, 1))))

    @torch.no_grad()
    def _measure_source(self, source: SourceData) -> None:
        """Take the statistics without prompts, from running sums in float64."""
        count, sums, squares, features = 0, torch.zeros(()), torch.zeros(()), torch.zeros(())
        for images, _ in source.one_pass(device_of(self.model)):
            result = self._run(images, None)
            tokens = result.class_tokens.cpu().double()
            count, sums = count + len(tokens), sums + tokens.sum(0)
            squares = squares + tokens.square().sum(0)
            features = features + result.features.sum(0).cpu().double()
        if count < 2:
            raise InputError("FOA needs the deviation of its source images. Give it 32 or more.")
        std = ((squares - sums**2 / count) / (count - 1)).clamp(min=0).sqrt()
        self._source_tokens.value = torch.stack([std, sums / count]).to(result.class_tokens)
        self._source_features.value = (features / count).to(result.features)


def _find_vit(model: nn.Module) -> _Vit:
    vit: Any
    for vit in model.modules():
        if getattr(vit, "cls_token", None) is not None and hasattr(vit, "norm_pre"):  # timm's
            norms = [*(block.norm1 for block in vit.blocks[1:]), vit.norm]
            return _Vit(vit.norm_pre, norms, vit.embed_dim, math.prod(vit.patch_embed.patch_size))
        if hasattr(vit, "class_token") and hasattr(vit, "conv_proj"):  # torchvision's
            norms = [*(layer.ln_1 for layer in list(vit.encoder.layers)[1:]), vit.encoder.ln]
            return _Vit(vit.encoder.dropout, norms, vit.hidden_dim, vit.patch_size**2)
    raise InputError(
        "FOA adds prompts after a class token, so it needs a VisionTransformer of timm or "
        "torchvision. Use one of those, or another method."
    )
