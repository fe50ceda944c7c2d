"""What `edgesv train` does."""

import os
from argparse import Namespace
from copy import replace
from dataclasses import asdict, fields
from pathlib import Path

from ..errors import Error, ModelError
from ..files import file_path
from ..model.model import MODEL, load_model
from ..native.settings import Priors
from ..storage.container import check_target
from ..training import training
from ..training.recipes import FUSION, RECIPES
from .result import Result, count

_ESTIMATES = "its thresholds are estimates; check them on your door with `edgesv evaluate`"


def train(args: Namespace) -> Result:
    check_target(out := file_path(args.out, ModelError), MODEL)
    if (args.recipe == FUSION) != (args.speaker_model is not None):
        raise Error(f"--recipe {FUSION} and --speaker-model go together")
    if args.recipe == FUSION:
        return _fuse(args, out)
    recipe = RECIPES[args.recipe]
    given = {
        prior.name: value
        for prior in fields(Priors)
        if (value := getattr(args, prior.name)) not in (None, "auto")
    }
    components = recipe.components if args.components is None else args.components
    recipe = replace(recipe, components=components, priors=replace(recipe.priors, **given))
    model, summary = training.train(args.folders, recipe, out.parent, args.seed, args.tau == "auto")
    model.save(out)
    lines = [
        f"wrote {args.out}: {summary.components} Gaussians from "
        f"{summary.speech_seconds / 60:.1f} minutes of speech "
        f"({count(summary.speakers, 'speaker')}, {count(summary.recordings, 'recording')})"
    ]
    if summary.skipped_recordings:
        lines.append(f"left out {count(summary.skipped_recordings, 'recording')} without usable speech")
    if summary.eer_by_tau:
        rates = ", ".join(f"{tau:g}: {eer:.2f}%" for tau, eer in summary.eer_by_tau.items())
        lines.append(f"chose tau = {summary.tau:g}; cross-validated equal error rates: {rates}")
    lines.append(_ESTIMATES)
    return Result("\n".join(lines), {"model": args.out, **asdict(summary)})


def _fuse(args: Namespace, out: Path) -> Result:
    from ..training.fusion import fuse

    for option in "components", *(prior.name for prior in fields(Priors)):
        if getattr(args, option) is not None:
            raise Error(f"--{option.replace('_', '-')} does not apply: {FUSION} keeps the bundled mixture")
    if args.seed < 0:
        raise Error("the seed cannot be negative")
    if not os.access(out.absolute().parent, os.W_OK):  # now, and not after minutes of work
        raise ModelError(f"cannot write in the folder of {args.out!r}")
    model, summary = fuse(args.folders, args.speaker_model, load_model(None), args.seed)
    model.save(out)
    lines = [f"wrote {args.out}: fitted on {count(summary.speakers, 'speaker')} in {summary.trials:,} trials"]
    for mode, gain in summary.gains.items():
        lines.append(f"{f'{mode} mode, on those trials':36}{'bundled':>9}{'yours':>9}{'both':>9}")
        rows = {"equal error rate": gain.eer, "rejected at 0.1% false accepts": gain.frr_at_reference_rate}
        lines += [f"  {what:34}" + "".join(f"{rate:8.2f}%" for rate in rates) for what, rates in rows.items()]
    if "phrase" not in summary.gains:
        lines.append("for phrases the fit is carried over with a margin; a site's folder would measure it")
    return Result("\n".join([*lines, _ESTIMATES]), {"model": args.out, **asdict(summary)})
