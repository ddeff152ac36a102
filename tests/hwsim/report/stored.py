"""Results of tiny random models, and a reader of the page.

format-1.json is a sweep as the first release wrote it. search.json is a search, with its longest
lists cut short.
"""

import json
from html.parser import HTMLParser
from pathlib import Path

from hwsim.results.records import Results

STORED = Path(__file__).with_name("format-1.json")
SEARCH = STORED.with_name("search.json")
MARKUP = "<script>alert(1)</script> & $x^$ | *"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def stored(path=STORED):
    return json.loads(path.read_text(encoding="utf-8"))


def typed(results):
    return Results.model_validate(results)


def saved(results, path):
    path.write_text(json.dumps(results), encoding="utf-8")
    return path


def untroubled(results):
    """The results as a trained model would give them, on a real test set."""
    results.update(sentences=3003)
    results["testset"].update(caveat=None)
    results["float"].update(bleu=25.0, capped=0)
    if "search" in results:
        results["search"]["development"].update(bleu=25.0)
    for point in results["points"]:
        point.update(capped=0, bleu_delta_ci=[-0.1, 0.1])
        point["calibration"] = {"name": "a.txt", "sha256": "0" * 64}
    return results


def troubled(results):
    """The results with a cause for each warning."""
    results = untroubled(results) | {"unknown_tokens": 4}
    results["float"].update(bleu=0.08)
    results["points"][0].update(capped=2, leaked=200)
    results["points"][0]["calibration"].update(sha256="1" * 64)
    return results
