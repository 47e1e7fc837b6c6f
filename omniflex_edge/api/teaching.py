"""What `--unlabelled` adds to a training: a contest with the plain model, and a new recipe."""

import math
from dataclasses import replace

import numpy as np

from omniflex_edge.models.recipes import Recipe
from omniflex_edge.search import rounds, trial
from omniflex_edge.store.fingerprints import Fingerprints
from omniflex_edge.support.errors import InputError
from omniflex_edge.support.progress import log
from omniflex_edge.teaching.review import Contest
from omniflex_edge.teaching.tutor import Tutor
from omniflex_edge.training.options import TrainOptions, choose_recipe, taught
from omniflex_edge.training.plan import Plan

_FEWEST_SCORED = 5


def contest(plan: Plan, tutor: Tutor, inherited: Fingerprints | None) -> Contest:
    """`inherited` is what the model that it starts from has learnt, which can score nothing."""
    data = tutor.data
    folds = rounds.folds_for(data, rounds.rounds_for(data)[1])
    if inherited:
        known = inherited.trained_on(rounds.pool(data))
        folds = [f._replace(scored=f.scored[~known[f.scored]]) for f in folds]
        folds = [fold for fold in folds if len(fold.scored)]
        if np.sum([len(fold.scored) for fold in folds]) < _FEWEST_SCORED:
            raise InputError(
                "that model has learnt nearly all the labelled pictures, so they cannot show "
                "whether the teacher is better. Add new ones, or train without --weights"
            )
    tutor.look()
    tutor.executor.close()
    log.info(f"Training a plain model {len(folds)} times, to compare the teacher with.")
    task = trial.Task(plan.spec, plan.recipe, folds, False, plan.start() if plan.start else None)
    plain = trial.run(data, task, math.inf).validation
    assert plain
    return Contest.of(tutor, folds, plain.score, plan.recipe.balance).announced()


def student_recipe(plan: Plan, tutor: Tutor, options: TrainOptions) -> Recipe:
    recipe = choose_recipe(tutor.sampled(), replace(options, mirror=plan.recipe.mirror))
    return taught(
        recipe, plan.spec, tutor.examples, tutor.digest, plan.recipe.start, options.epochs
    )
