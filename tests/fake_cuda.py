"""A CUDA device that is not there: tensors say `cuda:0`, compute on the CPU, and obey CUDA's rules on mixing.

It changes torch for good, so it needs a process of its own. It uses private parts of torch, and knows nothing of NCCL,
compiling, memory, cuDNN, or devices in the backward pass.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten, GPU = torch.ops.aten, torch.device("cuda", 0)
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
SEEN, BACKWARD = Counter(), False


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        self = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=GPU
        )
        self.held = held
        return self

    def __repr__(self):
        return f"OnGpu({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def data_ptr(self):
        return self.held.data_ptr()

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __format__(self, spec):
        return format(self.held, spec)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _check(op, args, kwargs, tensors):
    if any(isinstance(each, torch.Generator) for each in tree_leaves((args, kwargs))):
        raise RuntimeError(f"{op}: expected a 'cuda' generator but found 'cpu'")
    if op.overloadpacket in (aten.copy_, aten._foreach_copy_, aten._to_copy):
        return
    if op.overloadpacket in INDEXING and isinstance(args[0], OnGpu):
        tensors = [each for each in tree_leaves(args[2:]) if isinstance(each, torch.Tensor)]
    written = [
        a
        for a, about in zip(args, op._schema.arguments, strict=False)
        if about.alias_info and about.alias_info.is_write
    ]
    if any(not isinstance(each, OnGpu) and each.dim() for each in tensors) or not all(
        isinstance(each, OnGpu) for each in tree_leaves(written)
    ):
        raise RuntimeError(f"{op}: expected all tensors on the same device, but found cuda:0 and cpu")


def _run(op, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    asked, any_gpu = kwargs.get("device"), any(isinstance(each, OnGpu) for each in tensors)
    composite = (
        torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")
        if op.namespace != "prim"
        else False
    )
    if composite:  # Inference mode hands these over whole.
        with _Dispatch():
            return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    to_gpu = asked.type == "cuda" if asked is not None else any_gpu
    if not (any_gpu or to_gpu):
        return op(*args, **kwargs)
    in_backward = BACKWARD and not torch.is_grad_enabled()
    if in_backward:  # Gradients travel as CPU tensors, since autograd would ask for a CUDA stream.
        to_gpu = any_gpu and isinstance(args[0], OnGpu) and (op.is_view or op._schema.is_mutable)
    else:
        _check(op, args, kwargs, tensors)
    SEEN[op, tensors[0].dtype if tensors else None] += 1
    outer = {id(t.held if isinstance(t, OnGpu) else t): t for t in tensors} if op._schema.is_mutable else {}
    inner, options = tree_map_only(OnGpu, lambda each: each.held, (args, kwargs))
    result = op(*inner, **(options | ({"device": torch.device("cpu")} if asked is not None else {})))
    if not to_gpu:
        return result
    if torch.Tag.inplace_view in op.tags:
        with (
            torch.utils._mode_utils.no_dispatch(),
            torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Python, True),
        ):
            held, before = args[0].held, torch._C._meta_in_tls_dispatch_include()
            torch._C._set_meta_in_tls_dispatch_include(True)
            try:
                aten.as_strided_(args[0], held.shape, held.stride(), held.storage_offset())
            finally:
                torch._C._set_meta_in_tls_dispatch_include(before)
    with torch.inference_mode(tensors[0].is_inference()) if op.is_view else ExitStack():
        return tree_map_only(torch.Tensor, lambda t: outer[id(t)] if id(t) in outer else OnGpu(t), result)


class _Dispatch(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _backward(loss):
    with patch(f"{__name__}.BACKWARD", True), torch.no_grad():
        torch.autograd.backward(loss, torch.ones(loss.shape, dtype=loss.dtype))
    todo, seen = [loss.grad_fn], set()
    while todo:
        if (node := todo.pop()) is None or node in seen:
            continue
        seen.add(node)
        todo += [following for following, _ in node.next_functions]
        if isinstance(leaf := getattr(node, "variable", None), OnGpu) and type(leaf.grad) is torch.Tensor:
            leaf.grad = OnGpu(leaf.grad)


@contextmanager
def fake_cuda():
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "_lazy_init": None,
        "set_device": None,
        "empty_cache": None,
        "manual_seed_all": None,
        "is_current_stream_capturing": False,
        "get_device_name": "Fake GPU",
        "get_device_capability": (8, 0),
        "get_rng_state": torch.zeros(1, dtype=torch.uint8),
        "set_rng_state": None,
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, _answer=answer, **__: _answer))
        # Autograd asks the accelerator for its streams. With this one registered, it does not ask CUDA's driver.
        torch.utils.backend_registration._setup_privateuseone_for_python_backend("decoy")
        stack.enter_context(
            patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: torch.device("cuda"))
        )
        stack.enter_context(patch.object(OnGpu, "backward", _backward, create=True))
        torch._C._ensureCUDADeviceGuardSet()
        torch._C._set_only_lift_cpu_tensors(True)
        torch.__future__.set_swap_module_params_on_conversion(True)
        torch.backends.cudnn.enabled = False
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(_Dispatch())
        yield
