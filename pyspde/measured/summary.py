"""A fit's tables, as cells of text for the terminal and the report."""

import textwrap

from pyspde.text import aligned

from .result import FieldFit

Table = list[list[str]]
_WIDTH = 100


def parameters(fit: FieldFit) -> Table:
    header, *cells = fit.table()
    rows = [[*header, "units"], *([*row, fit.units(row[0])] for row in cells)]
    if mean := fit.domain_mean:
        for name, units in ("damping", fit.units("damping")), ("sigma", fit.units("mean_sigma")):
            error = f"{mean.stderr(name):.3g}" if name in mean.names else "at its limit"
            rows.append([f"domain mean's {name}", f"{mean.values[name]:.6g}", error, "", units])
    return rows


def stability(fit: FieldFit) -> Table:
    names = fit.comparable
    rows = [["refit", *names]]
    for refits in fit.checks.get("stability", {}).values():
        for refit in refits:
            found = refit.get("parameters")
            cells = [
                "{value:.3g} ± {stderr:.2g}".format(**found[n]) if found else "-" for n in names
            ]
            rows += [[refit["label"], *cells]] * (refit["label"] != "every frame")
    return rows


def skill(fit: FieldFit) -> Table:
    names = ["model", "persistence", "climatology"]
    rows = [
        [str(row["lead"]), str(row["forecasts"]), *(f"{row[name]:.4g}" for name in names)]
        for row in fit.checks.get("skill", [])
    ]
    return [["frames ahead", "forecasts", *names], *rows]


def residuals(fit: FieldFit) -> Table:
    found = fit.checks["residuals"]
    rows = [
        ["residual check", "found", "if the model were right"],
        ["lag-one correlation", f"{found['lag_one_correlation']:.3f}", "0"],
        ["excess kurtosis", f"{found['excess_kurtosis']:.2f}", "0"],
    ]
    if "frames" in found:
        spread = "{least_variance:.2g} to {greatest_variance:.2g}".format(**found)
        top, edge = found["top_eigenvalue"], found["top_eigenvalue_of_noise"]
        rows += [
            ["variance of each mode", spread, f"1 ± {(2 / found['frames']) ** 0.5:.2g}"],
            ["top eigenvalue of the correlation", f"{top:.2f}", f"{edge:.2f}"],
        ]
    return rows


def findings(fit: FieldFit) -> list[str]:
    if fit.verdicts:
        return fit.verdicts
    if "stability" not in fit.checks:
        return ["The residuals show nothing wrong. The other checks were not run."]
    return ["The checks found nothing wrong."]


def as_text(fit: FieldFit) -> str:
    sections = [
        "\n".join(textwrap.fill(line, _WIDTH) for line in fit.description),
        aligned(parameters(fit))
        + f"\nlog-likelihood {fit.log_likelihood:.2f}, AIC {fit.aic:.2f}; robust standard errors",
        aligned(residuals(fit)),
    ]
    if len(rows := stability(fit)) > 1:
        sections.append(aligned(rows))
    if len(rows := skill(fit)) > 1:
        sections.append("Root-mean-square error of the fitted modes, held out:\n" + aligned(rows))
    bullets = (textwrap.fill(f"- {line}", _WIDTH, subsequent_indent="  ") for line in findings(fit))
    return "\n\n".join([*sections, "\n".join(bullets)])
