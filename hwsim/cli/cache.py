"""`hwsim cache`."""

from collections import Counter

from hwsim.cli import exit_status, options


def register(commands: options.Commands) -> None:
    summary = "show what the cache of finished work holds, or clear it"
    parser = options.add_command(commands, "cache", summary, run)
    parser.add("--clear", "delete every entry; hwsim computes them again when it needs them")


def run(arguments: options.Arguments) -> int:
    from tabulate import tabulate

    from hwsim import cache

    if arguments.clear:
        for entry in cache.entries():
            cache.remove(entry.path)
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for entry in cache.entries():
        counts[entry.kind] += 1
        sizes[entry.kind] += entry.size_bytes
    print(
        f"{cache.cache_folder()} holds {sizes.total() / 1e9:.2f} GB, of at most "
        f"{cache.limit_bytes() / 1e9:g} GB.\n"
        "HWSIM_CACHE moves it, and HWSIM_CACHE_GB sets the limit."
    )
    if rows := [(kind, counts[kind], size / 1e6) for kind, size in sizes.most_common()]:
        print(f"\n{tabulate(rows, ('Kind', 'Entries', 'MB'), floatfmt=',.1f')}")
    return exit_status.DONE
