"""What `dunnage plan` buys for five families of workload, and how fast, as judged by an independent referee."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from _common import DUNNAGE, catalog_file, referee

SEEDS = (101, 102, 103)  # the packer was tuned on 1 to 10
MOST_OVER_BOUND = {"services": 1.02, "constrained": 1.07, "diverse": 1.07, "alibaba": 1.04, "unique": 1.02}
MOST_OF_CONSOLIDATED = 0.80
MOST_MILLISECONDS = {1_000: 80, 5_000: 190, 50_000: 2_000}
MOST_MIB = 1024
PRICED = (1_000, 5_000)  # beyond these, the referee's bound and baseline take too long


class Case(NamedTuple):
    family: str
    pods: int
    seed: int


class Run(NamedTuple):
    cost: float
    nodes: int
    milliseconds: float
    mib: float


class Bench:
    def __init__(self, shared, folder):
        self.shared, self.folder = shared, folder

    def file(self, case, suffix):
        return self.folder / f"{case.family}-{case.pods}-{case.seed}.{suffix}.json"

    def generate(self, case):
        manifests = referee(self.shared, "workload", case.family, "--pods", case.pods, "--seed", case.seed)
        self.file(case, "input").write_text(manifests)

    def plan(self, case):
        """In a process of its own, so that the time is that of a first call and the memory is its own."""
        command = [DUNNAGE, "plan", "-f", self.file(case, "input"), "-o", "json"]
        command += ["--catalog", catalog_file(self.shared)]
        with self.file(case, "plan").open("w") as output, subprocess.Popen(command, stdout=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"dunnage plan failed on {case}")
        plan = json.loads(self.file(case, "plan").read_text())
        return Run(plan["costPerHour"], len(plan["nodes"]), plan["solveSeconds"] * 1000, usage.ru_maxrss / 1024)

    def check(self, case):
        referee(self.shared, "check", "-f", self.file(case, "input"), self.file(case, "plan"), "--all-placed")

    def bound(self, case):
        return json.loads(referee(self.shared, "bound", "-f", self.file(case, "input")))["lowerBound"]

    def consolidated(self, case):
        return json.loads(referee(self.shared, "baseline", "-f", self.file(case, "input"), "--consolidated"))[
            "costPerHour"
        ]


def against(figure, most, form):
    return f"{figure:{form}} ({most:{form}})" + (" MISSED" if figure > most else "")


def report(runs, bounds, consolidated):
    print("| family | pods | nodes | cost / lower bound | cost / consolidated baseline | solve, ms | peak MiB |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for family, pods in dict.fromkeys(case[:2] for case in runs):
        ours = {case: run for case, run in runs.items() if case[:2] == (family, pods)}
        cells = [family, f"{pods:,}", f"{mean(run.nodes for run in ours.values()):,.0f}", "", ""]
        if pods in PRICED:
            cells[3] = against(mean(r.cost / bounds[c] for c, r in ours.items()), MOST_OVER_BOUND[family], ".3f")
            cells[4] = f"{mean(r.cost / consolidated[c] for c, r in ours.items()):.3f}"
        cells.append(against(mean(run.milliseconds for run in ours.values()), MOST_MILLISECONDS[pods], ",.0f"))
        cells.append(against(max(run.mib for run in ours.values()), MOST_MIB, ",.0f"))
        print("|", " | ".join(cells), "|")
    for pods in PRICED:
        if shares := [runs[case].cost / cost for case, cost in consolidated.items() if case.pods == pods]:
            print(f"| mean | {pods:,} | | | {against(mean(shares), MOST_OF_CONSOLIDATED, '.3f')} | | |")
    print("\nTargets are in brackets. Means over the seeds, but for one seed at 50,000 pods.")
    print("Every plan passed the referee's check with all pods placed.")
    print("The baseline is a model of Karpenter, not Karpenter.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True, help="the folder that holds referee/ and data/")
    parser.add_argument("--families", nargs="+", choices=MOST_OVER_BOUND, default=list(MOST_OVER_BOUND))
    parser.add_argument("--pods", nargs="+", type=int, choices=MOST_MILLISECONDS, default=list(MOST_MILLISECONDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    cases = [Case(f, pods, seed) for pods in options.pods for f in options.families for seed in options.seeds]
    priced = [case for case in cases if case.pods in PRICED]
    cases = [case for case in cases if case in priced or case.seed == options.seeds[0]]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        bench = Bench(options.shared.resolve(), Path(folder))
        list(pool.map(bench.generate, cases))
        runs = {case: bench.plan(case) for case in cases}  # one at a time, with nothing else running
        consolidated, bounds = pool.map(bench.consolidated, priced), pool.map(bench.bound, priced)
        list(pool.map(bench.check, cases))
        report(runs, dict(zip(priced, bounds, strict=True)), dict(zip(priced, consolidated, strict=True)))


if __name__ == "__main__":
    main()
