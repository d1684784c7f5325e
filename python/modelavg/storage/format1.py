"""Turns the contents of a format 1 file into those of format 2."""

from modelavg._types import Json


def _upgrade_state(state: Json) -> Json:
    """Format 1 has the private state of formulaic 1.2, whose keys tell which function it is."""
    if "cyclic" in state:
        return {"knots": state["knots"], "constraints": state["constraints"]}
    if "knots" in state:
        return {"knot_vector": state["knots"]}
    if "alpha" in state:
        return {"centres": state["alpha"], "sums_of_squares": state["norms2"]}
    if "center" in state:
        return {
            "centre": 0.0 if state["center"] is None else state["center"],
            "scale": 1.0 if state["scale"] is None else state["scale"],
        }
    return {}


def _upgrade_full_model(model: Json) -> None:
    # Without a thinness, the floor under the sandwich stays whole.
    model |= {"thinness": None, "coefficient_thinness": None, "dispersion": None}
    model |= {"estimable": None, "sampled": False}
    model |= {"coefficient_clustering": None, "coefficient_freedom": None}
    for key in ("model", "sandwich", "between"):
        if (matrix := model[key]) is not None:
            model[key] = {
                "first_level": 0,
                "means": [],
                "levels": [],
                "cross": [],
                "others": matrix,
            }
    for key in ("loose", "cone"):
        rows = ([[k, value] for k, value in enumerate(row) if value] for row in model[key])
        model[key] = [row for row in rows if row or key == "loose"]


def upgrade(body: Json) -> Json:
    """What format 1 lacks is filled in so that the fit answers as it always did."""
    if (formula := body["design"]["formula"]) is not None:
        formula["states"] = {call: _upgrade_state(s) for call, s in formula["states"].items()}
        formula |= {"dates": [], "compared": {}, "fixed": []}
    body["design"]["family_options"] = {}
    body["result"] |= {"missing": {}, "balance": 0.0, "clusters": {}, "levels_at_bounds": []}
    body["result"] |= {"weight_kind": None, "parameters": {}, "own_parameters": {}}
    if isinstance(body["full_model"], dict):
        _upgrade_full_model(body["full_model"])
    return body
