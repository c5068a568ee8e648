"""A nightly run from top to bottom: sample each data set, train each case, judge it, report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, median

from ooc_elm.nightly import judging
from ooc_elm.nightly.commands import CommandError, Samples, draw_samples, train
from ooc_elm.nightly.config import DataSetConfig, read_config
from ooc_elm.nightly.judging import Figures
from ooc_elm.nightly.measuring import hardware, probe_seconds
from ooc_elm.nightly.results import Case, NightlyResult, read_baseline
from ooc_elm.runtime.atomic import PathLike, check_output, scratch_folder


def run_nightly(
    config: PathLike,
    *,
    baseline: PathLike | None = None,
    record: bool = False,
    json: PathLike | None = None,
    junit: PathLike | None = None,
    mem: str | int | None = None,
    tmp_dir: PathLike | None = None,
    on_case: Callable[[Case], object] = lambda case: None,
) -> NightlyResult:
    """Train on the samples that a config describes, and compare with a stored baseline.

    The result has `passed`, and `cases` with each one's `figures` and `problems`. A config,
    baseline or output that cannot be used raises an error before any training.

    Parameters
    ----------
    config
        A TOML file, as described in docs/nightly.md.
    baseline
        The stored figures; by default baseline.json beside the config.
    record
        Store this run as the baseline, unless a case fails.
    json, junit
        Files for the results.
    mem
        The budget for drawing the samples. That for training is among the config's flags.
    tmp_dir
        Where the samples are kept; by default the working folder, as the system's may be RAM.
    on_case
        Called with each case as soon as it is judged.

    Examples
    --------
    >>> outcome = run_nightly("nightly.toml")  # doctest: +SKIP
    >>> assert outcome.passed, str(outcome)  # doctest: +SKIP
    """
    datasets = read_config(Path(config))
    baseline = Path(config).with_name("baseline.json") if baseline is None else Path(baseline)
    recorded = None if record else read_baseline(baseline)
    inputs = [config, *(dataset.path for dataset in datasets if dataset.path)]
    for output in filter(None, (json, junit)):
        check_output(output, [*inputs, baseline])
    if record:
        check_output(baseline, inputs)

    cases = []
    for dataset in datasets:
        with scratch_folder(Path.cwd() if tmp_dir is None else tmp_dir) as folder:
            for case in _cases(dataset, recorded, folder, mem):
                on_case(case)
                cases.append(case)

    outcome = NightlyResult(cases, hardware())
    if json:
        outcome.write_json(Path(json))
    if junit:
        outcome.write_junit(Path(junit))
    if record and outcome.passed:
        outcome.write_baseline(baseline)
    return outcome


def _cases(
    dataset: DataSetConfig, recorded: dict[str, Figures] | None, folder: Path, mem: str | int | None
) -> Iterator[Case]:
    try:
        samples = draw_samples(dataset, folder, mem)
    except CommandError as error:
        yield from (Case(dataset.name, method, problems=[str(error)]) for method in dataset.methods)
        return
    for method in dataset.methods:
        try:
            yield _judged(dataset, method, samples, recorded)
        except CommandError as error:
            yield Case(dataset.name, method, problems=[str(error)])


def _judged(
    dataset: DataSetConfig, method: str, samples: Samples, recorded: dict[str, Figures] | None
) -> Case:
    key = Case(dataset.name, method).key
    before = (recorded or {}).get(key)
    now = _measured(dataset, method, samples)
    if recorded is None:
        return Case(dataset.name, method, now, list(judging.faults(now)))
    # Another program can slow one measurement down; a real slowdown shows twice.
    if before and any(judging.slowdowns(now, before, dataset.tolerance)):
        again = _measured(dataset, method, samples)
        now = again | {"peak_bytes": max(now["peak_bytes"], again["peak_bytes"])}
    problems = [*judging.regressions(now, before, dataset.tolerance), *judging.faults(now)]
    return Case(dataset.name, method, now, problems)


def _measured(dataset: DataSetConfig, method: str, samples: Samples) -> Figures:
    """Train once for each seed, and gather what the baseline stores and the judging needs."""
    summaries, runs, probes = [], [], [probe_seconds()]
    for repeat in range(dataset.seeds):
        summary, run = train(dataset, method, samples, repeat)
        summaries.append(summary)
        runs.append(run)
        probes.append(probe_seconds())
    first = summaries[0]
    metric, tests = first["settings"]["metric"], [summary["test"] for summary in summaries]
    # Every metric is kept, so that a baseline outlives a change of --metric.
    names = [metric, *(name for name, score in tests[0].items() if isinstance(score, float))]
    scores = {name: [test.get(name) for test in tests] for name in names}
    return {
        "metric": metric,
        "score": None if None in scores[metric] else mean(scores[metric]),
        "constant_score": tests[0]["constant"].get(metric),
        "scores": scores,
        "peak_bytes": max(run.peak_bytes for run in runs),
        "peak_rss_bytes": max(run.peak_rss_bytes for run in runs),
        "budget_bytes": first["memory"]["budget_bytes"],
        "gram_seconds": median(summary["seconds"].get("gram", 0) for summary in summaries),
        "total_seconds": median(summary["seconds"]["total"] for summary in summaries),
        "probe_seconds": median(probes),
    }
