"""The table that gives each torch function its rule."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.compat import RMS_NORM_FUNCTIONS
from cuplot_plugin.gradients.rules import attention, broadcast, normalisation
from cuplot_plugin.gradients.rules.convolution import convolution_rule
from cuplot_plugin.gradients.rules.layer import Layer
from cuplot_plugin.gradients.rules.linear import linear_rule, matmul_rule

RULES: dict[Callable[..., Tensor], Callable[..., Layer | None]] = {
    F.linear: linear_rule,
    torch.matmul: matmul_rule,
    Tensor.matmul: matmul_rule,  # The operator @ calls this.
    F.conv1d: convolution_rule,
    F.conv2d: convolution_rule,
    F.conv3d: convolution_rule,
    F.batch_norm: normalisation.batch_norm_rule,
    F.instance_norm: normalisation.instance_norm_rule,
    F.group_norm: normalisation.group_norm_rule,
    F.layer_norm: normalisation.layer_norm_rule,
    **dict.fromkeys(RMS_NORM_FUNCTIONS, normalisation.rms_norm_rule),
    torch.add: broadcast.add_rule,
    Tensor.add: broadcast.add_rule,  # The operator + calls this.
    torch.mul: broadcast.multiply_rule,
    Tensor.mul: broadcast.multiply_rule,
    Tensor.expand: broadcast.expand_rule,
}
# These functions hide their layers, so each is computed from functions that have a rule.
DECOMPOSITIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    F.multi_head_attention_forward: attention.self_attention
}
