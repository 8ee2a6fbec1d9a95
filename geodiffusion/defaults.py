"""Which sampler a generator gets."""

from geodiffusion.model import Generator
from geodiffusion.settings import Sampler

FROM_SCRATCH = Sampler(name="ddim", steps=4, guidance=1.0)
FROM_STABLE_DIFFUSION = Sampler(name="dpm", steps=50, guidance=4.0)


def sampler_for(generator: Generator, asked: Sampler | None = None) -> Sampler:
    """The settings that sampling really uses, which are the ones to record."""
    if generator.released_sampler and (asked is None or asked.as_released):
        asked = generator.released_sampler.model_copy(update={"fast": bool(asked and asked.fast)})
    return (asked or (FROM_SCRATCH if generator.codec.vae is None else FROM_STABLE_DIFFUSION)).effective()
