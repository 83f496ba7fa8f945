"""Taking turns, and reporting ratios."""

import gc
import os
import statistics
import time
from collections import defaultdict
from contextlib import contextmanager


class Timings:
    """Milliseconds by row and contender, one for each round."""

    def __init__(self):
        self.rows = defaultdict(lambda: defaultdict(list))
        self.missed = []

    @contextmanager
    def measure(self, row, contender, per=1):
        gc.collect()
        os.sync()  # Or one contender's fsync would pay for the unsynced files of another.
        start = time.perf_counter()
        yield
        self.rows[row][contender].append((time.perf_counter() - start) * 1000 / per)

    def median(self, row, contender):
        return statistics.median(self.rows[row][contender])

    def print_medians(self):
        names = list(dict.fromkeys(name for row in self.rows.values() for name in row))
        print_row("Median ms", *names)
        print_row(*["---"] * (len(names) + 1))
        for row, times in self.rows.items():
            print_row(row, *(figure(self.median(row, n)) if n in times else "" for n in names))
        print()

    def ratio(self, row, ours, peers, target=None):
        """How many times as fast `ours` is as the best of `peers`, with the rounds' spread."""
        theirs = self.rows[row]
        best = min(peers, key=lambda peer: statistics.median(theirs[peer]))
        ratio, text = self._quotient((row, best), (row, ours))
        if target is not None and ratio < target:
            self.missed.append(f"{row}, {ours}: {text} against a target of {target}x")
        return text if target is None else f"{text}, target {target}x"

    def cost(self, ours, limit, most):
        """How many times as long one row and contender takes as another."""
        ratio, text = self._quotient(ours, limit)
        if ratio > most:
            self.missed.append(f"{', '.join(ours)}: {text} against at most {most}x")
        return f"{text}, at most {most}x"

    def _quotient(self, *cells):
        times = (self.rows[row][contender] for row, contender in cells)
        ratios = [a / b for a, b in zip(*times, strict=True)]
        ratio = statistics.median(ratios)
        return ratio, f"{figure(ratio)}x ({figure(min(ratios))} to {figure(max(ratios))})"


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)
