"""Map one subject's responses to events, from fMRI runs.

For images, the results go to the folder fmri-results unless you give --out.

Examples:
  mcmckit fmri run-*_bold.nii.gz --events run-*_events.tsv --mask mask.nii.gz --contrast "house - face"
  mcmckit fmri region.csv --events events.tsv --tr 2
"""

import argparse
from pathlib import Path

import pandas as pd

import mcmckit as mk
from mcmckit.cli import common, fmri_inputs, fmri_options, printing
from mcmckit.io.tables import write_table
from mcmckit.models.fmri import output, pages
from mcmckit.models.fmri.contrasts import file_stems
from mcmckit.models.fmri.subject import Analysis, analyse, series_contrast
from mcmckit.report.text import as_text

IMAGE_FOLDER = Path("fmri-results")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="each run, as a 4-D NIfTI image or as a table with one column per region",
    )
    add("--events", nargs="+", type=Path, required=True, metavar="FILE", help="a BIDS events file for each run")
    add(
        "--confounds",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="a table of confounds for each run, or one table with a column named run",
    )
    add("--mask", type=Path, metavar="IMAGE", help="an image that marks the voxels to fit (default: all that vary)")
    add("--series", nargs="+", metavar="NAME", help="the columns of a table to fit (default: all)")
    add("--tr", type=float, metavar="SECONDS", help="the repetition time, if the files lack it")
    add("--trust-tr", action="store_true", help="use --tr even if the files give another repetition time")
    fmri_options.add_analysis_arguments(parser)
    common.add_table_arguments(parser)
    common.add_sampling_arguments(parser, ["mean-field", "gibbs", "nuts"])
    common.add_output_arguments(parser)


def _sources(arguments: argparse.Namespace) -> dict[str, str]:
    return {name: ", ".join(map(str, getattr(arguments, name) or ["none"])) for name in ("runs", "events", "confounds")}


def _fit_images(arguments: argparse.Namespace, analysis: Analysis) -> None:
    if arguments.sampler not in (None, "mean-field") or arguments.target_accept or arguments.series:
        raise ValueError("Images are fitted by mean field, within --mask. --sampler and --series are for tables.")
    images = mk.Images(arguments.runs, arguments.mask)
    experiment = fmri_inputs.read_experiment(arguments, images.scan_times(arguments.tr, arguments.trust_tr))
    stems = file_stems(analysis.definitions(experiment), list(experiment.durations))
    arguments.out = arguments.out or IMAGE_FOLDER
    folder = common.output_folder(arguments, output.file_names(stems.values(), output.SUBJECT_MAPS))
    assert folder is not None
    maps = analyse(images.read(), experiment, analysis, images, threads=arguments.threads)
    maps.info["settings"] = _sources(arguments) | maps.info["settings"]
    printing.warn(maps.problems)
    fmri_options.show_and_write(maps, folder)


def _fit_tables(arguments: argparse.Namespace, analysis: Analysis) -> None:
    if arguments.mask or analysis.smooth or analysis.spatial:
        raise ValueError("--mask, --smooth and --spatial are for images. Choose a table's columns with --series.")
    series, times = fmri_inputs.read_regions(arguments)
    experiment = fmri_inputs.read_experiment(arguments, times)
    experiment.censored[series.isna().all(axis=1).to_numpy()] = True
    definitions, options = analysis.definitions(experiment), common.sampling_options(arguments)
    if options["sampler"] and options["sampler"].view != "mean_field" and len(analysis.order or []) > 1:
        raise ValueError("Only mean field can choose among AR orders. Give one, such as --order 3.")
    folder = common.output_folder(arguments, [*common.RESULTS, "design.csv", "contrasts.csv", "response.csv"])

    y = series.to_numpy(float, copy=True)
    model, response = analysis.model(y[:, 0] if y.shape[1] == 1 else y, experiment)
    printing.warn(problems := response.problems() if response else [])
    posterior = common.sample(folder, model, **options)
    stems = file_stems(definitions, model.columns)
    results = {stems[name]: series_contrast(posterior, one, experiment, response) for name, one in definitions.items()}
    table = pages.contrast_table(posterior, list(series), results, analysis.threshold)
    printing.print_opening(pages.series_findings(table), [str(model)], bool(problems or posterior.problems()))
    print(as_text(table.set_index(["series", "contrast"])), *([response] if response else []), sep="\n\n")
    if folder:
        common.write_summary(folder, posterior.summary())
        write_table(pd.DataFrame(model.X, columns=model.columns), folder / "design.csv", index=False)
        write_table(table, folder / "contrasts.csv", index=False)
        output.write_response(response, folder.staging)
        info = analysis.description(model, experiment, getattr(posterior, "details", {}))
        info["settings"] = _sources(arguments) | info["settings"]
        common.finish(folder, pages.series_report(posterior, table, response, info))


def run(arguments: argparse.Namespace) -> None:
    analysis = Analysis(**fmri_options.analysis_options(arguments))
    (_fit_images if fmri_inputs.are_images(arguments.runs) else _fit_tables)(arguments, analysis)
