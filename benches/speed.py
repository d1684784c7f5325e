"""A whole KL-MA fit beside the fastest library's candidate fits alone.

python benches/speed.py [designed] [untuned] [refits] [scaling] [small]
"""

import subprocess
import sys

import modelavg
import numpy as np
import peers
import shapes
from harness import against, duration, fit_shape, header, main, peak_mib, row, seconds

TARGETS = {
    **dict.fromkeys(["small", "patents", "subsets", "tall", "wide"], 10),
    "insurance": 50,
    "20,000 columns": 2,
}


def designed():
    header(
        "The designed shapes",
        "Shape",
        "Fastest library (threads)",
        "`kl`",
        "Ratio",
        "Default",
        "Ratio",
        "Memory added",
    )
    for name, make in shapes.DESIGNED.items():
        shape, target = make(), TARGETS.get(name, 5)
        peer = peers.fastest(shape, fit_shape(shape).models)
        ours, default = (
            seconds(lambda shape=shape, o=o: fit_shape(shape, **o), 2)
            for o in ({}, {"method": "auto", "candidates": "auto"})
        )
        memory = peak_mib(lambda shape=shape: fit_shape(shape))[0]
        row(
            name,
            peer,
            duration(ours),
            against(peer.seconds / ours, target),
            duration(default),
            against(peer.seconds / default, target),
            f"{memory:.0f} MiB",
        )


def screen(x, y):
    return np.argsort(-np.abs((y - y.mean()) @ x / x.std(axis=0)))


def untuned():
    import formulaic

    header(
        "Other shapes",
        "Shape",
        "Fastest library (threads)",
        "From arrays",
        "Ratio",
        "formulaic alone",
        "From a formula",
        "Ratio",
    )
    for name, make in shapes.UNTUNED.items():
        shape, target, fits = make(), TARGETS.get(name, 5), []
        ours = seconds(lambda shape=shape, fits=fits: fits.append(fit_shape(shape).models))
        peer, (formula, table) = peers.fastest(shape, fits[0]), shape.frame()
        wide = shape.x.shape[1] > 1000
        if wide:
            peer.seconds += seconds(lambda shape=shape: screen(shape.x, shape.y))
        formula = "y ~ ." if wide else formula
        whole = seconds(
            lambda a=(formula, table), shape=shape: modelavg.fit(*a, method="kl", **shape.options())
        )
        # formulaic takes minutes over 20,000 terms.
        building = (
            np.nan if wide else seconds(lambda a=(formula, table): formulaic.model_matrix(*a))
        )
        by_formula = (
            ["", duration(whole), ""]
            if wide
            else [duration(building), duration(whole), f"{(peer.seconds + building) / whole:.1f}x"]
        )
        row(name, peer, duration(ours), against(peer.seconds / ours, target), *by_formula)


def numpy_penalty(x, y, beta):
    """The same refits as blocked matrix products: steps with the Hessian held fixed."""
    mean, total = np.exp(x @ beta), 0.0
    weighted = x * mean[:, None]
    inverse = np.linalg.inv(x.T @ weighted)
    for rows in np.array_split(y.nonzero()[0], max(1, int((y > 0).sum()) // 64)):
        step = steps = -x[rows] @ inverse
        while np.abs((x[rows] * step).sum(axis=1)) @ y[rows] > 1e-8 * len(rows) / len(y):
            step = -(np.expm1(steps @ x.T) @ weighted + x[rows]) @ inverse
            steps = steps + step
        total -= (x[rows] * steps).sum(axis=1) @ y[rows]
    return total


def refits():
    shape, theirs = shapes.patents(), []
    fit, x = fit_shape(shape, refit="all"), peers.design_matrix(shape)[0]
    ours = seconds(lambda: fit_shape(shape, refit="all"))
    peer = seconds(
        lambda: theirs.extend(
            numpy_penalty(x[:, b != 0], shape.y, b[b != 0])
            for b in fit.candidate_coefs().to_numpy()
        )
    )
    header(
        '`refit="all"` on the patents shape',
        "NumPy's refits",
        "Our whole fit",
        "Ratio",
        "Largest difference",
    )
    row(
        duration(peer),
        duration(ours),
        against(peer / ours, 5),
        f"{np.abs(theirs[: len(fit.penalties)] - fit.penalties).max():.0e}",
    )


def scaling():
    header("Scaling", "Case", "Result", "Target")
    shape, gaps = shapes.smooth(500, 20, "all"), []
    time = seconds(lambda: gaps.append(fit_shape(shape).gap))
    row(
        "2^20 subsets on 500 rows",
        f"{duration(time)}, gap {gaps[0]:.0e}, "
        f"{peak_mib(lambda: fit_shape(shape))[1]:.0f} MiB in all",
        "under 1 GiB",
    )
    for name in ("subsets", "wide"):
        shape = shapes.DESIGNED[name]()
        # In turns, so that a busy spell of the machine falls on both.
        one, two = np.median(
            [
                [seconds(lambda s=shape, t=t: fit_shape(s, threads=t), 0) for t in (1, 2)]
                for _ in range(9)
            ],
            axis=0,
        )
        row(f"Two threads against one, {name}", against(one / two, 1.7), "1.7x")
    shape = shapes.DESIGNED["tall"]()
    million = seconds(lambda: fit_shape(shape))
    shape = shapes.smooth(10_000_000, 30, "nested")
    time, added = seconds(lambda: fit_shape(shape), 8), peak_mib(lambda: fit_shape(shape))[0]
    copies = added * 2**20 / (shape.x.nbytes + shape.y.nbytes)
    row(
        "Ten million rows against one million",
        f"{duration(time)}, {time / million:.1f} times as long; {copies:.2f} copies of the data",
        "12 times; one copy",
    )


INTERRUPTED = """
import os, signal, threading, time, warnings, numpy as np, modelavg
warnings.simplefilter("ignore")
signal.signal(signal.SIGINT, signal.default_int_handler)
x, y = np.random.default_rng(0).normal(size=(1_000_000, 12)), np.arange(1_000_000) % 3
modelavg.fit_arrays(x[:99], y[:99])
sent = []
threading.Timer(1, lambda: (sent.append(time.time()), os.kill(os.getpid(), signal.SIGINT))).start()
try:
    modelavg.fit_arrays(x, y, refit="all")
except KeyboardInterrupt:
    print(time.time() - sent[0])
"""


def refusal(job):
    try:
        job()
    except modelavg.ModelAvgError:
        return
    raise AssertionError("it was not refused")


def small():
    import pandas as pd
    import statsmodels.api as sm

    header("Predictions and waits", "Case", "Ours", "statsmodels, one model")
    shape = shapes.DESIGNED["tall"]()
    x, (formula, table) = peers.design_matrix(shape)[0], shape.frame()
    ours = modelavg.fit_arrays(shape.x[:2000], shape.y[:2000]), modelavg.fit(formula, table[:2000])
    theirs = (
        sm.GLM(shape.y[:2000], x[:2000], sm.families.Poisson()).fit(),
        sm.formula.poisson(formula, table[:2000]).fit(disp=0),
    )
    for rows in (1, 1_000_000):
        for kind, mine, peer, given in zip(
            ("an array", "a data frame"),
            ours,
            theirs,
            [(shape.x[:rows], x[:rows]), (table[:rows],) * 2],
            strict=True,
        ):
            times = [
                seconds(lambda fit=fit, data=data: fit.predict(data), 0.5)
                for fit, data in zip((mine, peer), given, strict=True)
            ]
            row(f"`predict`, {rows:,} row{'s' * (rows > 1)} of {kind}", *map(duration, times))

    def python(code):
        return subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout

    bare = seconds(lambda: python("pass"))
    for code in ("import modelavg", "from modelavg import fit"):
        row(
            f"`{code}`",
            duration(seconds(lambda code=code: python(code)) - bare),
            duration(seconds(lambda: python("import statsmodels.api")) - bare),
        )
    row("From Ctrl-C to the prompt", duration(float(python(INTERRUPTED))), "")
    k, wide = np.arange(100_000), np.random.default_rng(0).normal(size=(100, 6000))
    table = pd.DataFrame(
        {
            "y": k % 3,
            "id": [f"p{i}" for i in k],
            "a": k % 300,
            "b": k % 301,
            **{f"x{j}": k * j % 7 for j in range(9)},
        }
    )
    jobs = [
        *(
            lambda f=f: modelavg.fit(f, table, candidates="all")
            for f in (
                "y ~ .",
                "y ~ C(id)",
                "y ~ C(a) * C(b)",
                "y ~ (. - id - a - b) ** 2",
                "y ~ . ** 9",
            )
        ),
        *(
            lambda x=x: modelavg.fit_arrays(x, k[:100], candidates="all")
            for x in (wide, wide[:, :40])
        ),
    ]
    row(
        "The slowest refusal of a limit",
        duration(max(seconds(lambda job=job: refusal(job), 0) for job in jobs)),
        "",
    )


if __name__ == "__main__":
    main(designed, untuned, refits, scaling, small)
