from hwsim.tasks.task import TestSet
from hwsim.tasks.translation import changes

FLOAT = ["Es schneit heute.", "Der Preis ist niedrig.", "Er ging fort.", "Ja, gewiss."]
REFERENCES = ["Es schneit heute.", "Der Preis ist tief.", "Er ging fort.", "Ja, gewiss."]
DATA = TestSet("test", ["one", "two", "three", "four"], [REFERENCES])


def test_the_least_alike_come_first_and_are_judged_against_the_reference(monkeypatch):
    monkeypatch.setattr(changes, "MOST_SENTENCES", 2)
    ours = [FLOAT[0], REFERENCES[1], "", "Ja, gewiss!"]
    found = changes.describe_changes(DATA, FLOAT, ours)
    assert found["changed"] == 3
    lost, mended = found["changed_sentences"]
    assert (lost["number"], lost["source"]) == (3, "three")
    assert (lost["similarity"], lost["chrf_delta"]) == (0, -100)
    assert (mended["float32"], mended["translation"]) == (FLOAT[1], REFERENCES[1])
    assert mended["chrf_delta"] > 0


def test_equal_translations_have_no_changes():
    assert changes.describe_changes(DATA, FLOAT, FLOAT) == {"changed": 0, "changed_sentences": []}
