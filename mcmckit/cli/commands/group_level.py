"""Map a group's effects, from the maps of its subjects.

Examples:
  mcmckit group_level subjects --contrast place --out group
  mcmckit group_level subjects --contrast place --formula "~ group + age" --covariates study/participants.tsv
  mcmckit group_level sub-*_effect.nii.gz --sds sub-*_sd.nii.gz
"""

import argparse
from pathlib import Path

import mcmckit as mk
from mcmckit.cli import common, fmri_options
from mcmckit.models.fmri.output import GROUP_MAPS, file_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "effects",
        nargs="+",
        type=Path,
        metavar="MAPS",
        help="the folder that first_level wrote, or one map of the effect per subject",
    )
    add(
        "--sds",
        nargs="+",
        type=Path,
        metavar="MAP",
        help="the maps of the standard deviations, in the same order as the maps of the effects",
    )
    add("--contrast", metavar="NAME", help="which of the subjects' contrasts to take, if they have several")
    add(
        "--formula",
        default="~ 1",
        metavar="TEXT",
        help='the model of the group, such as "~ group + age" (default: the mean alone)',
    )
    add(
        "--covariates",
        type=Path,
        metavar="FILE",
        help="a table of the formula's variables, with a column participant_id",
    )
    add(
        "--test",
        action="append",
        metavar="[NAME=]SUM",
        help='a coefficient or a sum of coefficients to map, such as "group[patient]" (default: each coefficient)',
    )
    add("--subjects", nargs="+", metavar="LABEL", help="the subjects to use (default: all)")
    add(
        "--mask",
        type=Path,
        metavar="IMAGE",
        help="an image that marks the voxels to fit (default: those that all the subjects have)",
    )
    fmri_options.add_cluster_arguments(parser)
    common.add_running_arguments(parser, "the test of the clusters")
    common.add_output_arguments(parser, "group-level")


def run(arguments: argparse.Namespace) -> None:
    if arguments.sds is None and len(arguments.effects) > 1:
        raise ValueError("Give the folder that first_level wrote, or the subjects' maps with their SDs after --sds.")
    effects = arguments.effects if arguments.sds else arguments.effects[0]
    read = [] if arguments.sds else [*effects.glob("sub-*/*.nii.gz")]
    folder = common.output_folder(arguments, file_names([], GROUP_MAPS), read)
    assert folder is not None
    names = "sds contrast formula covariates subjects mask threshold error_rate seed threads"
    maps = mk.group_level(effects, tests=arguments.test, **{name: getattr(arguments, name) for name in names.split()})
    fmri_options.show_and_write(maps, folder)
