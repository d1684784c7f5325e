"""Every method in every family, and the bootstrap, beside the fastest library's candidate fits.

python benches/methods.py [methods] [gaussian] [memory] [bootstrap]
"""

import numpy as np
import peers
import shapes
from harness import against, duration, fit_shape, header, main, peak_mib, row, seconds
from modelavg.likelihoods import FAMILIES
from modelavg.weights.registry import METHODS, suited_to

# The library's side fits every fold or half too, at a cost taken as proportional to its rows.
REPEATS = {"cv": 1 + 5 * 0.8, "arm": 1 + 10 * 0.5, "arms": 1 + 10 * 0.5}
SIZES = {"subsets": (5_000, 12, "all"), "tall": (1_000_000, 30, "nested")}


def methods():
    columns = {}
    for size, arguments in SIZES.items():
        for family in ("poisson", "gaussian", "binomial"):
            shape = shapes.smooth(*arguments, family=family)
            peer = peers.fastest(
                shape, fit_shape(shape, family=family, method="aic").models, family
            )
            column = columns[f"{family}, {size}"] = {"fastest library": str(peer)}
            for name in suited_to(FAMILIES[family]):
                options = {"family": family, "method": name}
                options |= {"focus": "x1"} if "focus" in METHODS[name].uses else {}
                options |= {} if "candidates" in METHODS[name].uses else {"candidates": "auto"}
                ours = seconds(lambda s=shape, o=options: fit_shape(s, **o), 0.15)
                column[name] = against(peer.seconds * REPEATS.get(name, 1) / ours, 5)
    header("Each method's ratio", "Method", *columns)
    for name in ("fastest library", *METHODS):
        row(name, *(column.get(name, "") for column in columns.values()))


def gaussian():
    shape = shapes.smooth(*SIZES["subsets"], family="gaussian")
    x, models = (
        peers.design_matrix(shape)[0],
        [[0, *(k + 1 for k in range(12) if bits >> k & 1)] for bits in range(4096)],
    )

    def loop():
        gram, target = x.T @ x, x.T @ shape.y
        return [target[m] @ np.linalg.solve(gram[np.ix_(m, m)], target[m]) for m in models]

    header(
        "Gaussian subsets beside a NumPy loop over one Gram matrix",
        "Method",
        "NumPy",
        "Ours",
        "Ratio",
    )
    for name in ("mallows", "saic"):
        peer, ours = (
            seconds(loop),
            seconds(lambda name=name: fit_shape(shape, family="gaussian", method=name)),
        )
        row(name, duration(peer), duration(ours), against(peer / ours, 5))


def memory():
    header(
        "The jackknife on 100,000 rows and 4,096 candidates", "Family", "Peak memory of the process"
    )
    for family in ("gaussian", "poisson"):
        shape = shapes.smooth(100_000, 12, "all", family=family)
        peak = peak_mib(lambda s=shape, f=family: fit_shape(s, family=f, method="jackknife"))[1]
        row(family, f"{peak:.0f} MiB")


def bootstrap():
    shape = shapes.patents()
    fit = fit_shape(shape)
    peer, ours = (
        1000 * peers.fastest(shape, fit.models).seconds,
        seconds(lambda: fit.bootstrap(1000)),
    )
    header(
        "1,000 resamples of the patents shape", "The library's fits, times 1,000", "Ours", "Ratio"
    )
    row(duration(peer), duration(ours), against(peer / ours, 5))


if __name__ == "__main__":
    main(methods, gaussian, memory, bootstrap)
