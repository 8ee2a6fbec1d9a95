"""Before a generator is sampled: are its objects recognisable, and where they were asked for?"""

from geodiffusion.checkpoint import load_generator
from tasks.engine.context import StageContext, Summary
from tasks.training.generator_check import check_generator
from tasks.training.sampling import Sampling
from tasks.verdict.failed import PICTURES


def run(context: StageContext) -> Summary:
    params = context.params
    real = context.real()
    sampling = Sampling(load_generator(context.input("generator")), params.sampler, params.runtime, real)
    weights = context.located(str(params.check.features))
    return check_generator(sampling, real, params, weights, context.job.draw or 0, context.out / PICTURES)
