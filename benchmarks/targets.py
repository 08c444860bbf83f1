"""The targets for speed under load, in one table. Each benchmark records its own figures, and this prints them all."""

from pathlib import Path
from typing import NamedTuple

from rackwise_cli.output import print_table

FIGURES = Path(__file__).with_name(".figures")


class Target(NamedTuple):
    title: str
    unit: str
    must: float
    aim: float

    def verdict(self, figure: float) -> str:
        sign = 1 if self.aim > self.must else -1
        return (
            "aim met" if sign * figure >= sign * self.aim else "met" if sign * figure >= sign * self.must else "MISSED"
        )


TARGETS = {
    "stall": Target("The longest stall of the event loop", " ms", 100, 25),
    "busy_grant": Target("A one-GPU grant beside a large job or on the busy fleet, against idle", "x", 2, 1.2),
    "over_quota": Target("A 1,000-node request over its quota, against a grant", "x", 2, 1),
    "flooded": Target("Another tenant's 99th percentile while one floods", "x", 5, 2),
    "single_calls": Target("Single calls, against kube-scheduler", "x", 8, 12),
    "batches": Target("Batches of 100", "x", 20, 40),
    "all_different": Target("A decision when no two jobs are alike, at ten times the fleet", "x", 2, 1.3),
    "restart": Target("Restart to first grant, with 12,130 nodes and 100,000 allocations", " s", 6, 2),
}


def record(name: str, figure: float) -> None:
    target = TARGETS[name]
    FIGURES.mkdir(exist_ok=True)
    (FIGURES / name).write_text(str(figure))
    bounds = f"Target {target.must:g}, aim {target.aim:g}"
    print(f"{target.title}: {figure:.3g}{target.unit}. {bounds}: {target.verdict(figure)}.")


def main() -> None:
    rows = []
    for name, target in TARGETS.items():
        figure = float(path.read_text()) if (path := FIGURES / name).exists() else None
        shown, verdict = ("", "not run") if figure is None else (f"{figure:.3g}{target.unit}", target.verdict(figure))
        rows.append((target.title, shown, f"{target.must:g}{target.unit}", f"{target.aim:g}{target.unit}", verdict))
    print_table(("in one run", "measured", "must reach", "aim", ""), rows)


if __name__ == "__main__":
    main()
