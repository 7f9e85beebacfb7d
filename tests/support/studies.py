"""Studies with made-up records, so that a report's figures have known answers."""

from dataclasses import replace

from hpcwino.batch.site import Site
from hpcwino.scaling.study import Experiment, Measurement, Study


def made_up_run(seconds, ranks, **changes):
    """One second is fixed, and the slowest rank computes 10% longer than the mean."""
    loop = seconds - 1
    means = {"setup": 0.75, "compute": 0.7 * loop, "wait": 0.2 * loop, "idle": 0.1 * loop, "finish": 0.25}
    run = Measurement(
        seconds=seconds,
        phases={name: {"min": 0.9 * mean, "mean": mean, "max": 1.1 * mean} for name, mean in means.items()},
        nodes=-(-ranks // 4),
        oversubscribed=False,
        peak_memory_bytes=500_000_000,
        q_groups=10**6,
        executed_flops=2e14,
        direct_flops=1e15,
        array_bytes=10**12,
        file_bytes=10**12,
        compressed=False,
        fma_peak=1.5e12 * ranks,
        memory_bandwidth=2e11 * ranks,
        checksum="a",
        facts={"CPU": "A64FX"},
    )
    return replace(run, **changes)


def made_up_study(path, times, mode="strong", arguments=("in.h5", "out.h5"), repeats=3):
    """`times` gives the seconds of each rank count's runs."""
    axis = 0 if mode == "weak" else None
    experiment = Experiment(mode, False, list(arguments), str(path), False, [8, 64, 512, 512], axis, 12)
    study = Study(path, "hpcwino-0", experiment, Site("pjm", ranks_per_node=4), list(times), repeats, str(path))
    for ranks, seconds in times.items():
        study.point_folder(ranks).mkdir(parents=True)
        for repeat, value in enumerate(seconds, 1):
            study.save_run(ranks, repeat, made_up_run(value, ranks))
    study.save()
    return study
