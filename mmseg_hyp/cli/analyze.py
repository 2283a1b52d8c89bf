"""The studies of "Flattening the Parent Bias", for Euclidean, cosine and hyperbolic heads."""

import argparse
from pathlib import Path

from mmseg_hyp.cli._shared import add_inference_arguments, add_list, options_from, user_path

_OUT = 'work_dirs/analysis'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    studies = parser.add_subparsers(required=True, metavar='STUDY', dest='study')

    def add(name: str, summary: str, of_model: bool = True) -> argparse.ArgumentParser:
        study = studies.add_parser(name, help=summary, description=summary)
        if of_model:
            add_inference_arguments(study, 'test')
        default = f'{_OUT}/<config name>' if of_model else _OUT
        study.add_argument('--out', type=user_path, help=f'default: {default}')
        return study

    study = add('embeddings', 'norms (Table 3) and the variation of distances (Fig. 5, 6)')
    add_list(study, '--classes', help='to draw; default: the two largest')
    add_list(study, '--beside', type=user_path, metavar='DIR', help='draw these too')
    study = add('parent_bias', 'the spread of Level 1 scores over shuffled trees')
    study.add_argument('--trees', type=int, default=100, help='default: %(default)s')
    study = add('planes', 'hyperplanes against gyroplanes, in a 2-D model (Fig. 1)')
    add_list(study, '--classes', help='default: the five largest')
    study = add('compare', 'several models side by side (Fig. 4, 8 to 13)')
    add_list(study, '--beside', metavar='CHECKPOINT', help='more models')
    add_list(study, '--names', help='a title for each model; default: its path')
    add_list(study, '--images', help='file names, or their starts')
    study.add_argument('--level', type=int, default=1, help='default: %(default)s')
    study = add('hierarchy', 'a drawing of a tree (Fig. 2a, 7)', of_model=False)
    study.add_argument('tree', help='a preset or a YAML file')
    study.add_argument('--shuffle', type=int, metavar='SEED', help='draw and save a shuffle of it')
    add('concavity', 'hyperbolic against Euclidean distance (Fig. 3)', of_model=False)


def run(args: argparse.Namespace) -> None:
    args.out = args.out or Path(_OUT, Path(getattr(args, 'config', '')).stem)
    print(f'{_study(args)}\nSaved in {args.out}' if 'config' in args else f'Saved {_drawing(args)}')


def _drawing(args: argparse.Namespace) -> Path:
    from mmseg_hyp.hierarchy import Hierarchy
    from mmseg_hyp.studies.analysis.drawings import draw_concavity, draw_hierarchy

    if args.study == 'concavity':
        return draw_concavity(args.out)
    tree = Hierarchy.load(args.tree)
    if args.shuffle is not None:
        tree = tree.shuffled(args.shuffle)
        tree.save(args.out / f'shuffled_{args.shuffle}.yaml')
    return draw_hierarchy(tree, args.out)


def _study(args: argparse.Namespace) -> str:
    from mmseg_hyp.errors import InputError
    from mmseg_hyp.studies.analysis import comparison, embeddings, parent_bias, planes
    from mmseg_hyp.workflows.inference_run import InferenceRun

    model = InferenceRun(options_from(args, 'analyze'))
    if args.study == 'embeddings':
        return embeddings.study_embeddings(model, args.out, args.classes, args.beside)
    if args.study == 'parent_bias':
        return parent_bias.study_parent_bias(model, args.out, args.trees)
    if args.study == 'planes':
        return planes.study_planes(model, args.out, args.classes)
    files = [args.checkpoint, *args.beside]
    names = args.names or ['/'.join(Path(file).parts[-2:]) for file in files]
    if len(set(names)) != len(files):
        raise InputError(f'give --names, with a different one for each of the {len(files)} models')
    checkpoints = dict(zip(names, files, strict=True))
    return comparison.compare(model, checkpoints, args.out, args.images, args.level)
