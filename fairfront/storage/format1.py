"""The frozen reader of format 1, which restates a file's content in format 2.

It imports nothing of the library, so that no later change can alter what an old file means.
"""

import re
from typing import Any

Json = dict[str, Any]

# Format 1 kept notes as bare sentences. These are the options that they name.
_OPTIONS = {
    "hypothesis='logistic'": {"name": "hypothesis", "value": "logistic", "python_only": False},
    "max_norm": {"name": "max_norm", "value": None, "python_only": False},
    "solve_gamma_fair": {"name": "solve_gamma_fair", "value": None, "python_only": False},
}
_AROUND_OPTIONS = re.compile(rf"(?<![\w'])({'|'.join(_OPTIONS)})(?=[ .])")


def upgrade(content: Json) -> Json:
    """Restate content in format 2, unchecked. Misshapen content raises a lookup or type error."""
    new = dict(content)
    if content["kind"] == "solution":
        new["frontier"] = upgrade(content["frontier"])
    elif content["kind"] == "correction":
        shift = upgrade(new.pop("shift"))
        kind, new["shift"] = new.pop("kind"), shift["model"]["params"]
        return shift | {"model": {"kind": kind, "params": new}}
    else:
        inputs = dict(content["inputs"])
        cells = inputs.pop("table_cells")
        features = {"type": "columns"} if cells is None else {"type": "cells", "cells": cells}
        new["inputs"] = inputs | {"features": _part(features)}
    if content["kind"] == "model":
        return _with_model(new)
    if content["kind"] == "frontier":
        settings, proof = content["settings"], content["proof"]
        new["settings"] = settings | {"hypothesis": _hypothesis(**settings["hypothesis"])}
        new["points"] = [_with_model(point) for point in content["points"]]
        new["proof"] = proof | {"lower_bounds": [_bound(**b) for b in proof["lower_bounds"]]}
    return new | {"notes": [_note(text) for text in content["notes"][:]]}


def _part(params: Json) -> Json:
    return {"kind": params["type"], "params": {k: v for k, v in params.items() if k != "type"}}


def _with_model(old: Json) -> Json:
    return {k: v for k, v in old.items() if k != "predictor"} | {"model": _part(old["predictor"])}


def _bound(slope: float, **others: Any) -> Json:
    return others | {"multiplier": slope}


def _note(text: str) -> Json:
    body = text.removeprefix("Warning: ")
    level = "information" if body == text else "warning"
    parts = [_OPTIONS.get(part, part) for part in _AROUND_OPTIONS.split(body) if part]
    return {"code": "format_1", "level": level, "parts": parts, "fields": {}}


def _hypothesis(name: str, max_norm: float | None, **facts: Any) -> Json:
    title, params = name, {}
    if name in ("linear", "logistic"):
        params = {"use_group": facts["use_group"], "max_norm": max_norm}
        params |= {"bounded": facts["bounded"]} if name == "linear" else {}
        use = {None: "group-blind", "intercept": "an intercept per group"}
        parts = [use.get(facts["use_group"], "coefficients per group")]
        parts += [f"max_norm {max_norm:g}"] if max_norm else []
        parts += ["constrained"] if facts["constrained"] else []
        title = f"{'' if facts['bounded'] else 'unbounded '}{name} ({', '.join(parts)})"
    return {"kind": name, "params": params, "title": title, **facts}
