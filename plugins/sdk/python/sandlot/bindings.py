"""The host's imports. A component has the bindings that its build generates, and any other Python has stand-ins."""

import sys

if sys.platform == "wasi":
    from wit_world.exports.environment import Start
    from wit_world.imports import (
        acting,
        columns,
        control,
        distributions,
        learner,
        model,
        networks,
        optimizers,
        programs,
        results,
        tensors,
        variables,
    )
    from wit_world.imports.tensors import Lead, Shape
    from wit_world.imports.variables import (
        Init,
        Init_CopyOf,
        Init_Fill,
        Init_Normal,
        Init_Orthogonal,
        Init_Uniform,
        Init_Values,
    )

    from .calls import guard

    guard([acting, distributions, model, networks, optimizers, programs, tensors, variables], tensors.locate)
else:
    from .native import (
        Absent,
        Init,
        Init_CopyOf,
        Init_Fill,
        Init_Normal,
        Init_Orthogonal,
        Init_Uniform,
        Init_Values,
        Lead,
        Shape,
        Start,
    )

    acting = distributions = model = networks = optimizers = programs = tensors = variables = Absent("a tensor")
    columns = results = Absent("a column")
    control = Absent("a stage's `Control`")
    learner = Absent("a `Learner`")

__all__ = [
    "Init",
    "Init_CopyOf",
    "Init_Fill",
    "Init_Normal",
    "Init_Orthogonal",
    "Init_Uniform",
    "Init_Values",
    "Lead",
    "Shape",
    "Start",
    "acting",
    "columns",
    "control",
    "distributions",
    "learner",
    "model",
    "networks",
    "optimizers",
    "programs",
    "results",
    "tensors",
    "variables",
]
