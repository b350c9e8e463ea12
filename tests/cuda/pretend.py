"""A pretend CUDA device: tensors that claim to be on a card, with their values on the CPU.

It needs a CUDA build of torch and a process of its own, which it changes for good. It shows device
mistakes and waits, and nothing of cuDNN, TF32, Triton, pinned memory or speed.
"""

import ctypes
import traceback
from collections import Counter
from importlib import import_module
from pathlib import Path
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.cuda import rules

POSSIBLE = torch.backends.cuda.is_built() and hasattr(torch._C, "_ensureCUDADeviceGuardSet")


class CardTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device="cuda:0", **layout
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return CARD.__torch_dispatch__(func, types, args, kwargs)

    def _take_data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.host = other.host

    data = property(torch.Tensor.detach, _take_data)

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        twin = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update(vars(self), host=twin.host)
        return twin

    def __format__(self, spec):
        return repr(self) if self.dim() else format(self.item(), spec)

    def __repr__(self):
        return f"{self.host} on the pretend card"


class Card(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.strict_strides = True  # as fused Adam is before torch 2.5
        self.waits, self.varying = Counter(), set()  # by line of ours, and by operation

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        from_card = any(isinstance(leaf, CardTensor) for leaf in tree_leaves([args, kwargs]))
        asked = kwargs.get("device")
        to_card = torch.device(asked).type == "cuda" if asked else from_card
        if not (from_card or to_card):
            return func(*args, **kwargs)
        if name in ("to", "item"):  # which arrive whole where autograd is off
            with self:
                return func.decompose(*args, **kwargs)
        rules.refuse_what_cuda_would(name, args, kwargs, self.strict_strides)
        if rules.waits(name, args, kwargs, to_card):
            self.waits[_our_line()] += 1
        if rules.varies(name, args):
            self.varying.add(name)
        result = _on_the_host(func, name, args, kwargs | ({"device": "cpu"} if asked else {}))
        if name == "copy_":
            return args[0]
        if result is None or not to_card:
            return result
        result = tree_map_only(torch.Tensor, CardTensor, result)
        return return_and_correct_aliasing(func, args, kwargs, result) if from_card else result


CARD = Card()


def _on_the_host(func, name, args, kwargs):
    args, kwargs = tree_map_only(CardTensor, lambda tensor: tensor.host, (args, kwargs))
    # Only CUDA has a softmax from half precision to float.
    if name in ("_softmax", "_log_softmax") and args[2]:
        return func(args[0].float(), args[1], False)
    if name.endswith("softmax_backward_data"):
        return func(*args[:3], args[0].dtype).to(args[3])
    return func(*args, **kwargs)


def _our_line():
    for frame, line in traceback.walk_stack(None):
        if frame.f_globals["__name__"].startswith("cuplot_plugin"):
            return f"{frame.f_globals['__name__']}:{line}"
    return "a test"


def install():
    for module in ("torch._dynamo", "torchvision"):  # they look for a card as they are imported
        import_module(module)
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # or torch.tensor would go past the mode
    _answer_that_there_is_a_context()
    answers = {"is_available": True, "is_bf16_supported": True, "device_count": 1}
    answers |= dict.fromkeys(["current_device", "_exchange_device", "_maybe_exchange_device"], 0)
    answers |= dict.fromkeys(["_lazy_init", "set_rng_state", "is_current_stream_capturing"])
    answers |= {"get_device_name": "pretend", "max_memory_allocated": 0}
    answers["get_rng_state"] = torch.get_rng_state()
    for name, answer in answers.items():
        setattr(torch.cuda, name, mock.Mock(return_value=answer))
    torch.backends.cudnn.enabled = False
    torch.autograd.set_multithreading_enabled(False)
    move = torch.nn.Module._apply

    def move_in_place(module, *arguments):  # a parameter stays the same object, as on a card
        with mock.patch.object(torch.__future__, "_swap_module_params_on_conversion", True):
            return move(module, *arguments)

    torch.nn.Module._apply = move_in_place
    torch.utils.data.DataLoader.pin_memory = property(lambda _: False, lambda *_: None)
    import_module("cuplot_plugin.gradients.backends.choice")._can_use_triton = lambda _: False
    CARD.__enter__()


def _answer_that_there_is_a_context():
    """Autograd asks C++ for one, which raises without a driver.

    So torch's CUDAHooks object gets a copy of its virtual table, with `isBuilt` in the place of
    `hasPrimaryContext`. The places are those of ATen/detail/AcceleratorHooksInterface.h.
    """
    built, has_context, header, length = 2, 4, 2, 128
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    get_hooks = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_size_t))(
        ("_ZN2at6detail12getCUDAHooksEv", library)
    )
    hooks, word = get_hooks(), ctypes.sizeof(ctypes.c_size_t)
    CARD.table = (ctypes.c_size_t * (header + length))()
    ctypes.memmove(CARD.table, hooks[0] - header * word, ctypes.sizeof(CARD.table))
    CARD.table[header + has_context] = CARD.table[header + built]
    hooks[0] = ctypes.addressof(CARD.table) + header * word


if __name__ == "__main__":  # any command: python -m tests.cuda.pretend run --cfg ...
    install()
    status = import_module("cuplot_plugin.cli").main()
    print(f"waits: {dict(CARD.waits)}\nnot repeatable: {CARD.varying or 'nothing'}")
    raise SystemExit(status)
