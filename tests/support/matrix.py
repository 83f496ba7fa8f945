"""Chooses the cases that run without --full."""

from collections import defaultdict

from hypothesis import settings


def examples(full):
    """How many examples a property test takes, given how many it takes with --full."""
    return max(full * settings.default.max_examples // 100, 2)


def chosen(items):
    """For each test, enough cases to use every value of every parameter at least once."""
    groups = defaultdict(list)
    for item in items:
        database = item.callspec.params.get("database") if hasattr(item, "callspec") else None
        mark = item.get_closest_marker("databases")
        is_wanted = not database or database in (mark.args if mark else ["sqlite"])
        # Slow tests run when they are asked for, with `-m slow`.
        is_asked = item.config.option.markexpr or not item.get_closest_marker("slow")
        groups[item.nodeid.partition("[")[0]] += [item] if is_wanted and is_asked else []
    return {item for group in groups.values() for item in _sample(_covering(group))}


def _sample(items):
    """All of a test's cases, or if it is marked `sampled`, that many from the last backward."""
    mark = items and items[0].get_closest_marker("sampled")
    count = mark.args[0] if mark else len(items)
    return items[:: -max(len(items) // count, 1)][:count] if count else []


def _covering(items):
    if len(items) < 2:
        return items
    # pytest has no public name for a case's place in each `parametrize`.
    values = {item: set(enumerate(item.callspec._idlist)) for item in items}
    uses, kept = dict.fromkeys(set().union(*values.values()), 0), []
    while not all(uses.values()):
        # The case with the most unused values, and then with the least used ones.
        counts = {item: [uses[value] for value in values[item]] for item in items}
        kept.append(best := min(items, key=lambda i: (-counts[i].count(0), sum(counts[i]))))
        uses |= {value: uses[value] + 1 for value in values[best]}
    return kept
