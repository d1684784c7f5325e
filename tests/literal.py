"""The papers' recipes done literally and slowly, sharing no code with the package."""

import itertools

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog
from scipy.special import expit, gammaln

MEAN = {"poisson": np.exp, "gaussian": lambda eta: eta, "binomial": expit}
VARIANCE = {"poisson": lambda m: m, "gaussian": np.ones_like, "binomial": lambda m: m * (1 - m)}
CUMULANT = {
    "poisson": np.exp,
    "gaussian": lambda eta: eta**2 / 2,
    "binomial": lambda eta: np.logaddexp(0, eta),
}


def loss(family, eta, y):
    with np.errstate(over="ignore"):
        return (CUMULANT[family](eta) - y * eta).sum()


def glm(x, y, offset=0.0, family="poisson", tol=1e-9):
    """A fresh fit by damped Newton steps; of least norm where the columns are dependent."""
    start = np.log(y + y.mean()) if family == "poisson" else np.zeros(len(y))
    beta = np.linalg.lstsq(x, start - offset, rcond=1e-11)[0]
    for _ in range(500):
        mean = MEAN[family](x @ beta + offset)
        root = np.sqrt(np.maximum(VARIANCE[family](mean), 1e-300))
        weighted = np.linalg.pinv(x * root[:, None], rcond=1e-11)
        step = weighted @ (weighted.T @ (x.T @ (y - mean)))
        size, now = np.linalg.norm(root * (x @ step)), loss(family, x @ beta + offset, y)
        while not loss(family, x @ (beta + step) + offset, y) <= now + 1e-12 * (1 + abs(now)):
            step /= 2
        beta = beta + step
        if size < tol:
            return beta
    raise AssertionError("the literal fit did not converge")


def separated_rows(x, y):
    """The linear program of Correia, Guimarães and Zylkin."""
    zero, flags = y == 0, np.zeros(len(y), dtype=bool)
    free = null_space(x[~zero], rcond=1e-11)
    if free.shape[1] and zero.any():
        a, count = x[zero] @ free, zero.sum()
        bounds = [(-1e5, 1e5)] * free.shape[1] + [(0, 1)] * count
        cost = np.append(np.zeros(free.shape[1]), -np.ones(count))
        found = linprog(cost, np.hstack([a, np.eye(count)]), np.zeros(count), bounds=bounds)
        flags[zero] = found.x[-count:] > 0.5
    return flags


def completed(x, y, offset):
    """The Poisson MLE, completed by the rule in docs/mathematics.md."""
    z = separated_rows(x, y)
    beta = glm(x[~z], y[~z], offset[~z])
    if z.any():
        event = 1 if (y % 1 == 0).all() else max(y[y > 0].min(), 1e-6 * y.max())
        directions = null_space(x[~z], rcond=1e-11)
        a, m = x[z] @ directions, (np.exp(offset) * y.sum() / np.exp(offset).sum())[z]
        start = offset[z] + x[z] @ beta

        def pseudo_counts(shares):
            inverse = np.linalg.pinv(a.T * (shares * m) @ a, rcond=1e-12)
            return 1 / (2 / (shares * m * np.einsum("ij,jk,ik->i", a, inverse, a) * event) + 1 / m)

        moves = np.abs(start + a @ glm(a, 1e-8 * pseudo_counts(1), start, tol=1e-13) - np.log(m))
        shares = np.minimum(1, 3 * np.quantile(moves, 0.5, method="lower") / moves) ** 4
        kinds, kind = np.unique(a.round(9) + 0.0, axis=0, return_inverse=True)
        has_own_direction = (kinds @ np.linalg.pinv(kinds, rcond=1e-9)).diagonal() > 1 - 1e-6
        shares[has_own_direction[kind.ravel()]] = 1
        beta = beta + directions @ glm(a, pseudo_counts(shares), start)
    return beta


def subsets(terms):
    """In the package's order: each term doubles the list."""
    return [
        [k for k in range(terms) if flags[terms - 1 - k]]
        for flags in itertools.product([0, 1], repeat=terms)
    ]


def padded(fit, x, columns, *rows):
    beta = np.zeros(x.shape[1])
    beta[columns] = fit(x[:, columns], *rows)
    return beta


def on_simplex(derivatives, count):
    """Minimise a convex function by an active-set Newton method, certified by its duality gap."""
    w = np.eye(count)[np.argmin([derivatives(vertex)[0] for vertex in np.eye(count)])]
    for _ in range(3000):
        value, gradient, hessian = derivatives(w)
        if w @ gradient - gradient.min() < 1e-10 + 1e-14 * abs(value):
            return w
        active = w > 0
        if np.ptp(gradient[active]) < 0.01 * (w @ gradient - gradient.min()):
            active[gradient.argmin()] = True
        basis = np.eye(count)[:, active] @ null_space(np.ones((1, active.sum())))
        values, vectors = np.linalg.eigh(basis.T @ hessian @ basis)
        step = (
            -basis
            @ vectors
            @ (vectors.T @ basis.T @ gradient / np.maximum(values, 1e-13 * values.max() + 1e-18))
        )
        if (step[w == 0] < 0).any():
            step = np.eye(count)[gradient.argmin()] - w
        length = min(1.0, (w[step < 0] / -step[step < 0]).min(initial=1))
        while not derivatives(w + length * step)[0] <= value + 1e-13 * (1 + abs(value)):
            length /= 2
        w = np.where(w + length * step < 1e-15, 0, w + length * step)
        w /= w.sum()
    raise AssertionError("the literal weights did not converge")


def mixture(family, etas, y, offset=0.0, linear=0.0):
    """The loss of a weighted mean of the rows of `etas`, with its derivatives."""

    def derivatives(w):
        eta = w @ etas + offset
        mean = MEAN[family](np.minimum(eta, 300) if family == "poisson" else eta)
        value = loss(family, eta, y) + np.sum(w * linear)
        centred = etas - w @ etas
        return value, etas @ (mean - y) + linear, centred * VARIANCE[family](mean) @ centred.T

    return derivatives


class KLMA:
    """A fresh fit for every candidate and lowered count. `x` has the intercept first."""

    def __init__(self, x, y, models, offset=None):
        self.x, self.y, self.models = x, y, models
        self.offset = offset = np.zeros(len(y)) if offset is None else offset
        self.betas = np.array([padded(completed, x, model, y, offset) for model in models])
        self.lowered = np.zeros((len(models), len(y)))
        for i in y.nonzero()[0]:
            fewer = y - (np.arange(len(y)) == i)
            self.lowered[:, i] = [
                x[i] @ padded(completed, x, model, fewer, offset) for model in models
            ]
        self.penalties = (self.betas @ x.T - self.lowered) @ y
        self.weights = on_simplex(
            mixture("poisson", self.betas @ x.T, y, offset, self.penalties), len(models)
        )
        self.coef = self.weights @ self.betas

    def criterion(self, w):
        """Equation (8) as printed."""
        mean, lowered = (
            np.exp(self.x @ (w @ self.betas) + self.offset),
            np.exp(w @ self.lowered + self.offset),
        )
        loglik = (self.y * np.log(mean) - mean - gammaln(self.y + 1)).sum()
        return -loglik + (self.y * np.log(mean) - self.y * np.log(lowered)).sum()

    def errors(self):
        """The standard errors of the last candidate, which must have every column."""
        mean = np.exp(self.x @ self.betas[-1] + self.offset)
        return np.sqrt(np.linalg.inv(self.x.T * mean @ self.x).diagonal())


def assert_contract(fit, oracle, refit):
    """The accuracy contract in docs/mathematics.md."""
    exact, weighted = refit == "all", fit.weights > 0
    if exact:
        np.testing.assert_allclose(fit.penalties, oracle.penalties, rtol=0, atol=1e-8)
    np.testing.assert_allclose(fit.penalties[weighted], oracle.penalties[weighted], rtol=1e-3)
    assert np.abs((fit.coef.to_numpy() - oracle.coef) / oracle.errors()).max() < (
        1e-5 if exact else 1e-3
    )
    assert oracle.criterion(fit.weights) - oracle.criterion(oracle.weights) < (
        1e-7 if exact else 1e-5
    )
    assert fit.gap < 1e-5


def dispersion(x, y, beta, family="poisson", offset=0.0, trials=1.0):
    """The ratio of sums in docs/methods.md. A binomial `y` counts successes."""
    mean = MEAN[family](x @ beta + offset)
    w = trials * VARIANCE[family](mean)
    h = w * np.einsum("ij,jk,ik->i", x, np.linalg.inv(x.T * w @ x), x)
    return ((y - trials * mean) ** 2).sum() / (w * (1 - h)).sum()


def errors(x, y, family, gradients, clusters=None, are_coefficients=False):
    """The sandwich with its fading floor, as in docs/intervals.md, one direction at a time."""
    beta = glm(x, y, family=family)
    mean = MEAN[family](x @ beta)
    w, estimate = VARIANCE[family](mean), dispersion(x, y, beta, family)
    phi, k = {
        "poisson": (max(estimate, 1), estimate),
        "gaussian": (estimate, 0),
        "binomial": (1, 1),
    }[family]
    inverse = np.linalg.inv(x.T * w @ x)
    h, found = w * np.einsum("ij,jk,ik->i", x, inverse, x), []
    for a in gradients:
        along, v = x @ inverse @ a, a @ inverse @ a
        s, scores = w * along**2 / v, (y - mean) * along
        g = (s * h * (1 + k / (2 * w))).sum()
        if are_coefficients:
            g = min(g, 2 * (s**2 * (1 + k / (2 * w))).sum())
        sandwich = (scores**2).sum()
        if clusters is not None:
            count = len(set(clusters))
            sandwich = (np.bincount(clusters, scores) ** 2).sum() * count / (count - 1)
            g = max(g, (np.bincount(clusters, s) ** 2).sum())
        found.append(np.sqrt(max(sandwich, phi * v * min(1, 10 * g) ** 2)))
    return np.array(found)


def cox_parts(x, time, event, beta, strata=0, entry=-np.inf):
    """Efron's information, and each row's score residual, one event at a time."""
    strata, eta = np.broadcast_to(strata, time.shape), x @ beta
    information, scores = 0, np.zeros_like(x)
    for stratum, now in set(zip(strata[event], time[event], strict=True)):
        at_risk = (strata == stratum) & (entry < now) & (now <= time)
        dead = at_risk & event & (time == now)
        for k in range(dead.sum()):
            p = np.exp(np.where(at_risk, eta - eta[at_risk].max(), -np.inf))
            p *= 1 - dead * k / dead.sum()
            p /= p.sum()
            centred = x - p @ x
            scores += (dead / dead.sum() - p)[:, None] * centred
            information += centred.T * p @ centred
    return information, scores
