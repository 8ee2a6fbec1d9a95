"""What is traced, and when. `tests/test_cuda.py` runs the compiled kernels themselves."""

import numpy as np
import pytest
import torch
from learning import layouts, start
from samples import smoke

from detection.base.errors import InputError
from detection.data.shards import Shards
from geodiffusion.compiling import compile_blocks
from geodiffusion.layouts import Request
from geodiffusion.settings import Sampler
from tasks.training.sampling import Sampling


def test_only_full_batches_are_traced_and_each_gets_its_own_canvas(stable_diffusion, squares, monkeypatch):
    params, graphs = smoke(generator__base=str(stable_diffusion), runtime__device_batch=2), []
    generator, real, sampler = start(params), Shards(squares, "val"), Sampler(name="dpm", steps=2)
    torch.nn.init.normal_(generator.canvas.out.weight)
    requests = list(map(Request, layouts(generator, squares)[:5]))
    expected = np.array(list(Sampling(generator, sampler, params.runtime, real).images(requests)), int)
    monkeypatch.setattr("tasks.training.sampling.compiles", lambda _runtime: True)
    with torch.compiler.set_stance(force_backend=lambda graph, _inputs: graphs.append(graph) or graph):
        sampling = Sampling(generator, sampler, params.runtime, real)
        images, traced = list(sampling.images(requests[:2])), len(graphs)
        images += sampling.images(requests[2:])
    assert len(graphs) == traced > 8 and np.abs(images - expected).max() <= 1


def test_a_machine_with_no_compiler_is_told_which_setting_to_change():
    torch.compiler.reset()
    broken = torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True})
    with broken, pytest.raises(InputError, match="runtime.compile to false: .*no-such-compiler"):
        compile_blocks(torch.nn.Linear(1, 1))
