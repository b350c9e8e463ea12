"""Which rule serves which torch function."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin._compat import RMS_NORM_FUNCTIONS
from cuplot_plugin.gradients.rules import _broadcast, _normalisation
from cuplot_plugin.gradients.rules._convolution import convolution_rule
from cuplot_plugin.gradients.rules._layer import Layer
from cuplot_plugin.gradients.rules._linear import linear_rule

RULES: dict[Callable[..., Tensor], Callable[..., Layer | None]] = {
    F.linear: linear_rule,
    F.conv1d: convolution_rule,
    F.conv2d: convolution_rule,
    F.conv3d: convolution_rule,
    F.batch_norm: _normalisation.batch_norm_rule,
    F.instance_norm: _normalisation.instance_norm_rule,
    F.group_norm: _normalisation.group_norm_rule,
    F.layer_norm: _normalisation.layer_norm_rule,
    **dict.fromkeys(RMS_NORM_FUNCTIONS, _normalisation.rms_norm_rule),
    torch.add: _broadcast.add_rule,
    Tensor.add: _broadcast.add_rule,  # and the operator +
    torch.mul: _broadcast.multiply_rule,
    Tensor.mul: _broadcast.multiply_rule,
    Tensor.expand: _broadcast.expand_rule,
}
